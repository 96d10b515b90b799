<?xml version="1.0" encoding="UTF-8"?>
<gresources>
  <gresource prefix="/app/graft/Graft">
    <file>style.css</file>
    <file alias="icons/scalable/apps/app.graft.Graft.svg">icons/app.graft.Graft.svg</file>
    <file>caches.ui</file>
    <file>home.ui</file>
    <file>importing.ui</file>
    <file>robot/dataset-page.ui</file>
    <file>run/gallery.ui</file>
    <file>run/image-losses.ui</file>
    <file>run/locator.ui</file>
    <file>run/result.ui</file>
    <file>run/run-page.ui</file>
    <file>run/sample-panel.ui</file>
    <file>run/sample-view.ui</file>
    <file>run/status.ui</file>
    <file>run/viewer.ui</file>
    <file>setup/caption-pane.ui</file>
    <file>setup/caption-tools.ui</file>
    <file>setup/concept-editor.ui</file>
    <file>setup/concept-panel.ui</file>
    <file>setup/dataset-step.ui</file>
    <file>setup/device-step.ui</file>
    <file>setup/download-panel.ui</file>
    <file>setup/encoding-bar.ui</file>
    <file>setup/folder-button.ui</file>
    <file>setup/forecast-panel.ui</file>
    <file>setup/goal-step.ui</file>
    <file>setup/model-list.ui</file>
    <file>setup/model-step.ui</file>
    <file>setup/option-editor.ui</file>
    <file>setup/review-step.ui</file>
    <file>setup/training-step.ui</file>
    <file>setup/wizard.ui</file>
    <file>start-buttons.ui</file>
  </gresource>
</gresources>
