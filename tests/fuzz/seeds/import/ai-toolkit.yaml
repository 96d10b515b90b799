job: extension
config:
  name: 007
  process:
  - type: sd_trainer
    trigger_word: p3r5on
    network: {type: dora, linear: 8, linear_alpha: 4, conv: 2, network_kwargs: {ignore_if_contains: [ff.net]}}
    datasets:
    - &first
      folder_path: 'C:\data\me'
      resolution: [1024, 768]
      flip_x: yes
    - <<: *first
      folder_path: /a/more
      num_repeats: 3
      loss_multiplier: 0.5
      mask_path: /a/masks
      mask_min_value: 0.2
    - {folder_path: /a/reg, is_reg: true, default_caption: a person}
    train:
      steps: 900
      gradient_accumulation_steps: 3
      optimizer: prodigy
      optimizer_params: {betas: [0.8, 0.9]}
      lr_scheduler: constant_with_warmup
      ema_config: {use_ema: true, ema_decay: 0.99}
      min_denoising_steps: 100
      do_cfg: true
    model: {name_or_path: a/b, is_xl: true, vae_path: ~}
    sample:
      width: 768
      height: 768
      prompts:
      - >
        [trigger] on
        a hill
