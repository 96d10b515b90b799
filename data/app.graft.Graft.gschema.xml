<?xml version="1.0" encoding="UTF-8"?>
<schemalist>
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
