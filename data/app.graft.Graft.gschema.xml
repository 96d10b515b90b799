<?xml version="1.0" encoding="UTF-8"?>
<schemalist>
  <enum id="app.graft.Graft.Program">
    <value nick="comfyui" value="0"/>
    <value nick="diffusers" value="1"/>
    <value nick="webui" value="2"/>
  </enum>
  <enum id="app.graft.Graft.Precision">
    <value nick="fp16" value="0"/>
    <value nick="bf16" value="1"/>
    <value nick="fp32" value="2"/>
  </enum>
  <schema id="app.graft.Graft" path="/app/graft/Graft/">
    <key name="window-size" type="(ii)">
      <default>(1040, 760)</default>
      <summary>Width and height of the window</summary>
    </key>
    <key name="window-maximized" type="b">
      <default>false</default>
      <summary>Whether the window is maximised</summary>
    </key>
    <key name="model-folders" type="as">
      <default>[]</default>
      <summary>Folders of ComfyUI or a web UI that are searched for models</summary>
    </key>
    <key name="last-models" type="a{sa{ss}}">
      <default>{}</default>
      <summary>For each kind of goal, the options that name the model that was last chosen</summary>
    </key>
    <key name="comfyui-folder" type="s">
      <default>''</default>
      <summary>The ComfyUI folder that LoRAs are copied into</summary>
    </key>
    <key name="runs-folder" type="s">
      <default>''</default>
      <summary>Where new projects get their folders; if it is empty, Graft in the home folder</summary>
    </key>
    <key name="export-program" enum="app.graft.Graft.Program">
      <default>'comfyui'</default>
      <summary>The program that a LoRA was last exported for</summary>
    </key>
    <key name="export-precision" enum="app.graft.Graft.Precision">
      <default>'fp16'</default>
      <summary>The precision that a LoRA was last exported in</summary>
    </key>
    <key name="export-author" type="s">
      <default>''</default>
      <summary>The author of the LoRA that was last exported</summary>
    </key>
    <key name="export-licence" type="s">
      <default>''</default>
      <summary>The licence of the LoRA that was last exported</summary>
    </key>
    <key name="export-card" type="b">
      <default>false</default>
      <summary>Whether an export has a model card</summary>
    </key>
    <key name="export-strips-settings" type="b">
      <default>false</default>
      <summary>Whether an export leaves out the training settings</summary>
    </key>
    <key name="tile-size" type="i">
      <range min="80" max="480"/>
      <default>170</default>
      <summary>About how wide an image is in the dataset’s grid</summary>
    </key>
    <key name="captioner" type="s">
      <default>''</default>
      <summary>The model that was last used to caption images</summary>
    </key>
    <key name="caption-command" type="s">
      <default>''</default>
      <summary>The command that was last used to caption images</summary>
    </key>
  </schema>
</schemalist>
