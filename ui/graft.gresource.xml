<?xml version="1.0" encoding="UTF-8"?>
<gresources>
  <gresource prefix="/app/graft/Graft">
    <file>style.css</file>
    <file alias="icons/scalable/apps/app.graft.Graft.svg">icons/app.graft.Graft.svg</file>
    <file alias="icons/scalable/actions/graft-blurred-symbolic.svg">icons/actions/graft-blurred-symbolic.svg</file>
    <file alias="icons/scalable/actions/graft-brush-symbolic.svg">icons/actions/graft-brush-symbolic.svg</file>
    <file alias="icons/scalable/actions/graft-eraser-symbolic.svg">icons/actions/graft-eraser-symbolic.svg</file>
    <file alias="icons/scalable/actions/graft-filter-symbolic.svg">icons/actions/graft-filter-symbolic.svg</file>
    <file alias="icons/scalable/actions/graft-invert-symbolic.svg">icons/actions/graft-invert-symbolic.svg</file>
    <file alias="icons/scalable/actions/graft-loss-symbolic.svg">icons/actions/graft-loss-symbolic.svg</file>
    <file alias="icons/scalable/actions/graft-outlier-symbolic.svg">icons/actions/graft-outlier-symbolic.svg</file>
    <file alias="icons/scalable/actions/graft-overlay-symbolic.svg">icons/actions/graft-overlay-symbolic.svg</file>
    <file alias="icons/scalable/actions/graft-similar-symbolic.svg">icons/actions/graft-similar-symbolic.svg</file>
    <file alias="icons/scalable/actions/graft-wand-symbolic.svg">icons/actions/graft-wand-symbolic.svg</file>
    <file>caches.ui</file>
    <file>dataset/caption-tools.ui</file>
    <file>dataset/captioner-form.ui</file>
    <file>dataset/concept-editor.ui</file>
    <file>dataset/concept-panel.ui</file>
    <file>dataset/crop-tool.ui</file>
    <file>dataset/editor.ui</file>
    <file>dataset/encoding-bar.ui</file>
    <file>dataset/grid.ui</file>
    <file>dataset/mask-tool.ui</file>
    <file>dataset/pane.ui</file>
    <file>dataset/step.ui</file>
    <file>dataset/trim-bar.ui</file>
    <file>dataset/viewer.ui</file>
    <file>dataset/vision-tools.ui</file>
    <file>dataset/work-bar.ui</file>
    <file>home.ui</file>
    <file>importing.ui</file>
    <file>lora/block-list.ui</file>
    <file>lora/export-dialog.ui</file>
    <file>lora/job-bar.ui</file>
    <file>lora/tools.ui</file>
    <file>preferences.ui</file>
    <file>robot/dataset-page.ui</file>
    <file>run/bench-viewer.ui</file>
    <file>run/gallery.ui</file>
    <file>run/grid-view.ui</file>
    <file>run/history-view.ui</file>
    <file>run/image-actions.ui</file>
    <file>run/image-losses.ui</file>
    <file>run/likeness-bar.ui</file>
    <file>run/locator.ui</file>
    <file>run/result.ui</file>
    <file>run/run-page.ui</file>
    <file>run/comparison.ui</file>
    <file>run/run-settings.ui</file>
    <file>run/sample-panel.ui</file>
    <file>run/sample-view.ui</file>
    <file>run/status.ui</file>
    <file>run/viewer.ui</file>
    <file>setup/device-step.ui</file>
    <file>setup/download-panel.ui</file>
    <file>setup/folder-button.ui</file>
    <file>setup/forecast-panel.ui</file>
    <file>setup/goal-step.ui</file>
    <file>setup/model-extras.ui</file>
    <file>setup/model-list.ui</file>
    <file>setup/model-step.ui</file>
    <file>setup/option-editor.ui</file>
    <file>setup/resolution-choice.ui</file>
    <file>setup/review-step.ui</file>
    <file>setup/sweep.ui</file>
    <file>setup/training-step.ui</file>
    <file>setup/wizard.ui</file>
  </gresource>
</gresources>
