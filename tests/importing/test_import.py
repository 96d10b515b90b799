"""Other trainers' settings. The cases written for Graft are also the fuzzer's seeds."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from files import write
from harness import ROOT, graft, refusal, report
from other_trainers import TRAIN, from_text, imported, notes, options, refused, write_file

SEEDS = ROOT / "tests" / "fuzz" / "seeds" / "import"


def check(path, source, values, mentioned):
    """`values` is "key=value; …", in which HERE is the file's folder."""
    result = imported(path)
    pairs = re.split(r";\s+(?=[a-z\d-]+=)", values.replace("HERE", str(path.parent)))
    wanted = dict(pair.split("=", 1) for pair in pairs)
    assert result["source"] == source
    assert {key: result["options"][key] for key in wanted} == wanted
    assert [word for word in mentioned.split() if word not in notes(result)] == []
    return result


ONETRAINER = "rank=16; alpha=1; epochs=100; warmup=200; optimizer=adamw; train-text-encoder=off; "
AI_TOOLKIT = """images=/path/to/images/folder; resolutions=512, 768, 1024; resolution=1024; rank=16;
    alpha=16; layers=linear; learning-rate=0.0001; optimizer=adamw-8bit; epsilon=1e-06; shift=1;
    caption-dropout=0.05; checkpoint-every=250; keep-checkpoints=4; sample-steps=25; guidance=3;
    weights=nf4; precision=bf16; batch-size=1; """
KAWASAKI = "images=HERE/test/img/10_darius kawasaki person; repeats=1; concept=; "

PUBLISHED = {
    "onetrainer-flux2-lora-8gb.json": (
        "OneTrainer",
        ONETRAINER
        + """model=black-forest-labs/FLUX.2-klein-base-9B; batch-size=2; learning-rate=3e-05;
        resolution=512; weights=int8; int8-products=on; precision=bf16; layers=linear;
        timesteps=logit-normal;
        dynamic-shift=on; layout=diffusers; save-precision=bf16""",
        "offload_fraction compile “images”",
    ),
    "onetrainer-sdxl-lora.json": (
        "OneTrainer",
        ONETRAINER
        + """model=stabilityai/stable-diffusion-xl-base-1.0; batch-size=4; learning-rate=0.0003;
        resolution=1024; weights=as-stored; precision=fp16; layers=attentions; layout=kohya""",
        "checkpoint-every",
    ),
    "onetrainer-z-image-lora-16gb.json": (
        "OneTrainer",
        ONETRAINER
        + """model=Tongyi-MAI/Z-Image; batch-size=2; learning-rate=0.0003; resolution=512;
        weights=fp8; timesteps=logit-normal; dynamic-shift=off; shift=1""",
        "compile",
    ),
    "ai-toolkit-qwen-image-24gb.yaml": (
        "ai-toolkit",
        AI_TOOLKIT
        + """model=Qwen/Qwen-Image; steps=2000; timesteps=logit-normal;
        name=my_first_qwen_image_lora_v1; output=HERE/output/my_first_qwen_image_lora_v1-graft;
        save-precision=fp16""",
        "uint3 low_vram",
    ),
    "ai-toolkit-qwen-image-edit-2509-32gb.yaml": (
        "ai-toolkit",
        AI_TOOLKIT + """model=Qwen/Qwen-Image-Edit-2509; steps=3000; timesteps=uniform;
        images=;
        concept=/path/to/images/folder | reference-images=/path/to/control/images/folder1"""
        """ | reference-images=/path/to/control/images/folder2"""
        """ | reference-images=/path/to/control/images/folder3;
        reference=/path/to/image1.png\n/path/to/image2.png""",
        "weighted uint3",
    ),
    "kohya_ss-sdxl-characters-v1.1.json": (
        "kohya_ss",
        """rank=32; alpha=32; epochs=50; batch-size=3; learning-rate=3e-05; resolution=1024;
        train-text-encoder=on; text-encoder-rate=3e-05; min-snr=5; caption-dropout=0.05;
        optimizer=adamw; precision=fp16; clip-skip=auto; conv-rank=auto;
        layers=attentions|text_encoder; checkpoint-every-epochs=1; save-precision=fp16""",
        "stable-diffusion-xl-base-1.0",
    ),
    "musubi-dataset-image.toml": (
        "musubi-tuner",
        "images=/path/to/image_dir; resolution=720; batch-size=1; repeats=1; rank=auto",
        "960,544 “model”",
    ),
    "sd-scripts-dataset-masked-loss.toml": (
        "sd-scripts",
        KAWASAKI + "masks=HERE/test/masked_loss; resolution=512; batch-size=4; keep-tags=1",
        "bucket_no_upscale",
    ),
    "sd-scripts-dataset-multires.toml": (
        "sd-scripts",
        KAWASAKI + "resolutions=512, 768, 1024; flip=on; shuffle-tags=off; batch-size=1",
        "min_bucket_reso",
    ),
}


def test_every_published_file(shared):
    files = [path for path in (shared / "peer-presets").iterdir() if path.suffix != ".md"]
    assert {path.name for path in files} == set(PUBLISHED)
    for path in files:
        result = check(path, *PUBLISHED[path.name])
        moved = notes(result).count("a folder of its own")
        assert moved == bool(result["options"]["output"])
        assert len(result["changed"] + result["dropped"]) - moved <= 6


def test_a_pattern_keeps_its_layers(shared):
    result = imported(shared / "peer-presets" / "onetrainer-z-image-lora-16gb.json")
    names = ["layers.0.attention.to_q", "layers.3.feed_forward.w1", "layers.0.adaLN_modulation.0"]
    names += ["noise_refiner.0.attention.to_q"]
    chosen = [n for n in names if re.search(result["options"]["layers"], "transformer." + n)]
    assert chosen == names[:2]


OWN = {
    "onetrainer.json": (
        "OneTrainer",
        r"""model=/D:/models/xl.safetensors; name=dog; images=/p/dog; repeats=3; resolution=768;
        concept=/p/cat | repeats=2 | weight=0.5 | resolutions=512, 640 | subfolders=off;
        class-images=/p/dogs;
        prior-weight=0.7; flip=on; shuffle-tags=on; keep-tags=1; caption-lines=variants;
        masked-loss=auto; unmasked-weight=0.1; adapter=dora; rank=8;
        layers=^\w+\.down_blocks|attn2|text_encoder;
        learning-rate=1; text-encoder-rate=0.5; train-text-encoder=on; optimizer=prodigy;
        prodigy-coefficient=2; prodigy-safeguard=off; beta2=0.99; weight-decay=0; clip-norm=0;
        schedule=cosine-restarts; cycles=3; warmup=100; ema=0.9; min-snr=5; max-timestep=900;
        checkpoint-every=100; sample-every=50; sample-prompt=a dog; sitting; guidance=6""",
        "Windows 1.6 “flip” enable_random_hue mae_strength unmasked_probability",
    ),
    "onetrainer-flow.json": (
        "OneTrainer",
        """adapter=lokr; rank=4; lokr-factor=8; weights=nf4; layers=attn|img_mlp|txt_mlp;
        logit-mean=-0.5; logit-std=1.25; shift=3; resolutions=512, 1024; learning-rate=3e-06""",
        "CAME mine.json",
    ),
    "kohya.json": (
        "kohya_ss",
        """images=/k/img; class-images=/k/reg; output=/k/out/fox-graft; name=fox;
        resolution=624; seed=1234;
        adapter=lokr; lokr-factor=8; layers=all; rank=16; alpha=8; conv-rank=4; conv-alpha=2;
        steps=1000; epochs=0; warmup=100; cycles=1; optimizer=prodigy; beta1=0.8; beta2=0.95;
        weight-decay=0.02; prodigy-bias-correction=on; train-text-encoder=off; clip-skip=2;
        prediction=velocity; zero-snr=on; clip-norm=0; noise-offset=0.05; keep-checkpoints=3;
        sample-prompt=a fox\ntwo foxes; negative-prompt=dull, grey; sample-steps=9; guidance=6.5""",
        "rank_dropout 512,768 “/k/img” “/k/reg” fox-graft .caption",
    ),
    "sd-scripts.toml": (
        "sd-scripts",
        """images=; concept=/s/café | repeats=5 | subfolders=off | masks=/s/masks"""
        """ | prompt=sks dog\n/s/cat | resolutions=768 | subfolders=off;
        resolution=512; class-images=/s/reg; class-prompt=dog;
        shuffle-tags=on; batch-size=1; rank=128; alpha=64; conv-rank=8; layers=all; epochs=7;
        optimizer=adamw-8bit; train-text-encoder=on; text-encoder-rate=5e-05""",
        "custom_attributes started",
    ),
    "musubi.toml": (
        "musubi-tuner",
        "images=; resolution=1024; concept=/m/after | repeats=2 | subfolders=off | "
        "reference-images=/m/before\n/m/clips | subfolders=off",
        "",
    ),
    "musubi.txt": (
        "musubi-tuner",
        """model=/m/z.safetensors; weights=fp8; precision=bf16; rank=32; alpha=1; epochs=16;
        optimizer=adafactor; weight-decay=0.1; learning-rate=0.0001; timesteps=logit-normal;
        shift=2.5; train-text-encoder=off""",
        "data.toml",
    ),
    "ai-toolkit.yaml": (
        "ai-toolkit",
        """name=007; images=/C:/data/me; subfolders=on;
        trigger=p3r5on; flip=on; resolutions=768, 1024;
        resolution=768; concept=/a/more | repeats=3 | weight=0.5 | masks=/a/masks;
        unmasked-weight=0.2; class-images=/a/reg; class-prompt=a person; adapter=dora; alpha=4;
        conv-rank=2; steps=150; accumulate=3; learning-rate=1; beta1=0.8; warmup=167; ema=0.99;
        max-timestep=900; sample-prompt=[trigger] on a hill""",
        "do_cfg “steps”",
    ),
    "diffusers.txt": (
        "diffusers",
        r"""model=black-forest-labs/FLUX.2-klein-base-4B; images=/d/my dog; subfolders=off;
        output=/o/pytorch_lora_weights-graft;
        prompt=a "good" sks dog; class-prompt=a dog; class-count=100; rank=16; alpha=4;
        layers=\.(attn\.to_k|to_out\.0)$; learning-rate=0.0002; optimizer=adamw-8bit;
        weight-decay=0.0001; schedule=polynomial; power=2; warmup=500; steps=800; resolution=512;
        timesteps=logit-normal; logit-mean=-0.5; dynamic-shift=off; embedded-guidance=3.5;
        precision=bf16; sample-prompt=a dog in a bucket; seed=7""",
        "hub_token offload",
    ),
    "diffusers-windows.txt": (
        "diffusers",
        """images=/C:/data/new/dog; output=HERE/out/first/pytorch_lora_weights-graft;
        adapter=dora; rank=8; alpha=8;
        resolution=1024; batch-size=4; epochs=1; warmup=0; text-encoder-rate=5e-06; min-snr=5""",
        "warm-up",
    ),
    "simpletuner.json": (
        "SimpleTuner",
        """model=Tongyi-MAI/Z-Image-Turbo; rank=24; alpha=24; dropout=0.1; layers=attention;
        training-adapter=ostris/zimage_turbo_training_adapter/"""
        """zimage_turbo_training_adapter_v1.safetensors; steps=900; epochs=0; batch-size=4;
        learning-rate=0.0003; schedule=cosine-restarts; cycles=3; warmup=0; beta2=0.99;
        weight-decay=0.03; epsilon=1e-07; clip-norm=0; ema=0.995; weights=int8; precision=bf16;
        shift=3; timesteps=logit-normal; guidance=0; checkpoint-every=150; keep-checkpoints=5;
        caption-dropout=0.1; caption-lines=variants; resolution=768;
        concept=/t/birds | repeats=5 | masks=/t/cut\n/t/small | resolutions=512 | prompt=a bird""",
        "huber grad_clip_method remote",
    ),
    "diffusion-pipe.toml": (
        "diffusion-pipe",
        """model=Wan-AI/Wan2.1-T2V-1.3B-Diffusers; weights=fp8; precision=bf16; adapter=lokr;
        rank=6; alpha=6; lokr-factor=4; layers=linear; epochs=40; batch-size=2; accumulate=3;
        warmup=25; schedule=constant; learning-rate=7e-05; beta2=0.99; epsilon=1e-06;
        weight-decay=0.01; shift=5; timesteps=logit-normal; max-timestep=875; clip-window=start;
        checkpoint-every=100; output=/d/out/lora-graft""",
        "force_constant_lr monitoring",
    ),
    "diffusion-pipe-dataset.toml": (
        "diffusion-pipe",
        """resolutions=512, 768; frames=33; frame-buckets=17,33; shuffle-tags=on; rank=auto;
        concept=/d/clips | repeats=2 | subfolders=off | trigger=zxq\n"""
        """/d/stills | repeats=7 | resolutions=640 | subfolders=off""",
        "caption_prefix frame_buckets",
    ),
    "civitai.json": (
        "Civitai",
        """rank=20; alpha=5; learning-rate=0.0006; train-text-encoder=on; text-encoder-rate=2e-05;
        layers=attentions|text_encoder; clip-skip=2; repeats=11; resolution=640; epochs=6;
        schedule=cosine-restarts; cycles=2; min-snr=4; noise-offset=0.03; batch-size=3; flip=on;
        shuffle-tags=on; keep-tags=2; optimizer=adamw-8bit; weight-decay=0.2;
        sample-prompt=a lamp""",
        "anime",
    ),
    "onetrainer-flat.json": (
        "OneTrainer",
        """optimizer=prodigy; prodigy-coefficient=0.5; weight-decay=0.04; learning-rate=0.75;
        train-text-encoder=off; weights=fp8; vae=some/vae; min-snr=3; checkpoint-every=70;
        layers=attn1""",
        "denoiser",
    ),
    "branches.sh": (
        "sd-scripts",
        "rank=12; learning-rate=0.0003; epochs=9; accumulate=2",
        "GPUs training_comment",
    ),
}


@pytest.mark.parametrize("name", OWN)
def test_own_cases(name):
    result = check(SEEDS / name, *OWN[name])
    preset = Path("out/a.graft").read_text()
    assert all(f"#   - {note}\n" in preset for note in result["changed"] + result["dropped"])
    assert "hf_hidden" not in preset


@pytest.mark.parametrize(
    "name", ["kohya.json", "sd-scripts.toml", "ai-toolkit.yaml", "diffusers.txt"]
)
def test_as_editors_save_and_people_paste_them(name):
    text = (SEEDS / name).read_text()
    clean = from_text(text)
    windows = text.replace("\n", "\r\n")
    for data in [
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        f"\n```text\n{text}```\n".encode(),
    ]:
        Path("settings").write_bytes(data)
        assert imported("settings") == clean


@pytest.mark.parametrize(
    "value",
    [
        r'"a\tb \"c\" \\ \u732b \U0001F408"',
        r"'C:\new # no comment'  # a comment",
        '"""\none "two" \\\n\n   three"""""',
        "'''it's ''so'''''",
    ],
)
def test_toml_strings_agree_with_python(value):
    text = f"[[datasets]]\n[[ datasets . 'subsets' ]]\nimage_dir='a'\nclass_tokens = {value}\n"
    wanted = tomllib.loads(text)["datasets"][0]["subsets"][0]["class_tokens"]
    assert from_text(text)["options"]["prompt"] == wanted


def test_onetrainer_finds_the_files_that_it_names(tmp_path):
    for index in range(6):
        write_file(f"ot/data/{index}.PNG")
    write_file("ot/data/0-masklabel.png")
    write_file("ot/training_concepts/concepts.json", [{"path": "data", "balancing": 4}])
    write_file("ot/training_presets/mine.json", [{"prompt": "a dog"}])
    settings = {"training_method": "LORA", "batch_size": 2, "learning_rate_warmup_steps": 0.1}
    settings |= {"sample_definition_file_name": "C:\\ot\\mine.json", "sample_after_unit": "EPOCH"}
    write_file("ot/training_presets/a.json", settings)
    values = f"images={tmp_path}/ot/data; sample-prompt=a dog; sample-every-epochs=10; warmup=120"
    check(tmp_path / "ot/training_presets/a.json", "OneTrainer", values, "")


def test_a_command_leads_through_its_files(tmp_path):
    for index in range(3):
        write_file(f"10_dog/{index}.jpg")
    write_file("data.toml", "[[datasets]]\nsubsets=[{image_dir='10_dog', num_repeats=20}]")
    write_file("prompts.txt", "a dog --s 7\n")
    write_file("run.toml", "[a]\ndataset_config='data.toml'\nnetwork_dim=2\nnetwork_alpha=3")
    line = "python train_network.py --config_file run.toml --network_dim 5 --resolution 640,640"
    write_file("run.sh", line + " --sample_prompts prompts.txt --save_every_n_epochs 2")
    values = "repeats=2; resolution=640; rank=5; alpha=3; checkpoint-every-epochs=2; sample-steps=7"
    check(tmp_path / "run.sh", "sd-scripts", values, "")


def test_an_imported_preset_trains(image_dir):
    line = f"--pretrained_model_name_or_path practice --instance_data_dir '{image_dir}' --rank 2"
    write_file("run/samples/theirs.png")
    line += " --output_dir run --resolution 32 --max_train_steps 2 --train_batch_size 1"
    from_text(line)
    graft("train", "out/a.graft")
    assert Path("run/pytorch_lora_weights-graft/pytorch_lora_weights.safetensors").is_file()
    assert from_text(line)["options"]["output"].endswith("/run/pytorch_lora_weights-graft-2")


def lay_out(image_dir, *names):
    write(dict.fromkeys(names, (image_dir / "0.png").read_bytes()))


def trained_on(kind="images"):
    entries = report("dataset", "out/a.graft")[kind]
    return {Path(entry["path"]).stem: entry["repeats"] for entry in entries}


def test_kohya_takes_only_its_numbered_folders(image_dir):
    lay_out(image_dir, "k/10_dog/a.png", "k/10_dog/b.png", "k/03_cat/c.png", "reg/1_dog/r.png")
    lay_out(image_dir, "k/10_dog/bad/x.png", "k/0_off/y.png", "k/new/z.png", "k/w.png", "reg/v.png")
    settings = {"train_data_dir": "k", "reg_data_dir": "reg", "train_batch_size": 2, "epoch": 5}
    settings |= {"save_every_n_epochs": 1, "lr_scheduler": "cosine", "lr_warmup": 10}
    result = from_text(json.dumps(settings))
    assert trained_on() == {"a": 10, "b": 10, "c": 3}
    assert trained_on("class_images") == {"r": 1}
    assert "prompt=cat" in result["options"]["concept"] and "10_name" not in notes(result)
    assert (result["options"]["checkpoint-every-epochs"], result["options"]["warmup"]) == (
        "1",
        "12",
    )


@pytest.mark.parametrize(
    ("deep", "wanted"), [(False, {"a": 1}), (True, {"a": 1, "b": 1, "c": 4, "d": 4})]
)
def test_an_epoch_is_counted_as_it_is_trained(image_dir, deep, wanted):
    lay_out(image_dir, "d/a.png", "d/more/b.jfif", "d/more/4_x/c.png", "d/more/4_x/close/d.png")
    concept = {"path": "d", "include_subdirectories": deep}
    settings = {"concepts": [concept], "resolution": "32,48", "batch_size": 1}
    result = from_text(json.dumps(settings | {"epochs": 10, "learning_rate_warmup_steps": 0.1}))
    assert trained_on() == wanted
    assert int(result["options"]["warmup"]) == 2 * sum(wanted.values())


@pytest.mark.parametrize(
    "text",
    [
        "[general]\ncaption_extension='.%s'\n[[datasets]]\nsubsets=[{image_dir='a'}]",
        "[[datasets]]\nimage_directory='a'\ncaption_extension='.%s'",
        "config:\n  process:\n  - datasets: [{folder_path: a, caption_ext: %s}]",
    ],
)
def test_other_caption_files_are_listed(text):
    assert ".txt" in "".join(from_text(text % "caption")["changed"])
    assert "wd14" in "".join(from_text(text % "wd14")["dropped"])
    assert "txt" not in notes(from_text(text % "txt"))


@pytest.mark.parametrize(("size", "side"), [("[768, 1024]", "880"), ("500", "496")])
def test_a_resolution_suits_every_family(size, side):
    result = from_text(f"[[datasets]]\nimage_directory='a'\nresolution={size}")
    assert result["options"]["resolution"] == side and side in notes(result)


def test_nothing_is_overwritten_unasked():
    write_file("a.json", {"lora_rank": 4})
    write_file("a.graft", "mine")
    assert "--overwrite" in refusal("import", "a.json", output="a.graft")
    assert "another --output" in refusal("import", "a.json", output="a.json", overwrite=True)
    assert Path("a.graft").read_text() == "mine"
    assert "Not carried over" in graft("import", "a.json", output="a.graft", overwrite=True).stdout
    assert "preset already" in refusal("import", "a.graft", output="b.graft")
    assert "--output" in refusal("import", "a.json")
    assert "graft-cli import 'a.json'" in refusal("train", "a.json")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "no settings"),
        ('{"name": "something else"}', "no settings"),
        ('{\n"lora_rank": 4,\n}', "line 3"),
        ('[[datasets]]\nimage_directory = "C:\\Users"', "line 2. Put a Windows path"),
        ("[[datasets]]\na = 1\na = 2", "line 3. This key is set for the second time"),
        ('config:\n  process:\n  - a: "C:\\data"', "line 3. Put a Windows path"),
        ("x.py \\\n --instance_data_dir 'dog\n", "line 2: A quote is not closed"),
    ],
)
def test_mistakes_are_named(text, expected):
    write_file("settings", text)
    message = refusal("import", "settings", output="a.graft")
    assert expected in message and "“settings”" in message
    assert not Path("a.graft").exists()


def test_inherited_text_cannot_flood():
    subsets = "[[datasets.subsets]]\nimage_dir='a'\n" * 100
    write_file("settings", f"[[datasets]]\nclass_tokens='{'x' * 10**6}'\n{subsets}")
    assert "Shorten it" in refusal("import", "settings", output="a.graft")


SWITCHES = ["center_crop", "random_flip", "with_prior_preservation", "train_text_encoder"]
SWITCHES += ["use_dora", "scale_lr", "use_8bit_adam", "do_fp8_training", "output_kohya_format"]
SWITCHES += ["use_aspect_ratio_buckets"]
VALUES = {"dataset_name": "/set", "resolution": 640, "weighting_scheme": "mode"}
VALUES |= {"lr_scheduler": "linear", "optimizer": "prodigy", "mixed_precision": "bf16"}
VALUES |= {f"prodigy_{x}": False for x in ("decouple", "use_bias_correction", "safeguard_warmup")}
PRIOR_FLAGS = ["class_data_dir", "class_prompt", "num_class_images", "prior_loss_weight"]
NEEDS = {
    "with_prior_preservation": "--class_prompt a",
    "lr_warmup_steps": "--lr_scheduler linear",
    "validation_epochs": "--validation_prompt a --instance_data_dir set",
    **dict.fromkeys(["text_encoder_lr", "adam_weight_decay_text_encoder"], "--train_text_encoder"),
    **dict.fromkeys(PRIOR_FLAGS, "--with_prior_preservation"),
}


def test_the_table_of_flags_is_true():
    page = (ROOT / "docs" / "importing.md").read_text()
    rows = dict(re.findall(r"^\| `--(\w+)` \| `?([-\w]+|–)`? \|", page, re.M))
    line = "python train_dreambooth_lora_flux2.py --seed 1 "
    plain = from_text(line)
    write_file("set/1.png")
    assert len(rows) == 104

    for flag, option in rows.items():
        before = from_text(line + NEEDS[flag]) if flag in NEEDS else plain
        is_fraction = re.search("dropout|beta|epsilon|decay|mode_scale", flag)
        value = "" if flag in SWITCHES else VALUES.get(flag, 0.25 if is_fraction else 3)
        after = from_text(f"{line}{NEEDS.get(flag, '')} --{flag} {value}")
        if flag == "use_aspect_ratio_buckets":
            assert "buckets" in notes(before) and "buckets" not in notes(after)
        elif option == "–":
            assert after["options"] == before["options"] and flag in notes(after), flag
        else:
            assert after["options"][option] != before["options"][option], flag


def test_wan_from_musubi_tuner():
    text = '[[datasets]]\nvideo_directory = "/clips"\nresolution = [832, 480]\n'
    write_file("data.toml", text + "target_frames = [17, 49]\nenable_bucket = true\n")
    line = "accelerate launch wan_train_network.py --dit /m/wan.safetensors --t5 /m/t5.safetensors "
    line += "--clip /m/clip.safetensors --network_module networks.lora_wan "
    line += "--dataset_config data.toml --timestep_sampling shift --discrete_flow_shift 3 --task "
    Path("settings").write_text(line + "i2v-14B")
    values = """images=/clips; frames=49; frame-buckets=17,49; clip-window=start; retime=off;
        text-encoder=/m/t5.safetensors; image-encoder=/m/clip.safetensors; shift=3"""
    result = check(Path("settings"), "musubi-tuner", values, "target_frames")
    assert "wan_train_network" not in notes(result)
    assert options(line + "i2v-A14B", "model") == ("Wan-AI/Wan2.2-I2V-A14B-Diffusers",)
    assert "“wan-i2v-14B-FC”" in notes(from_text(line + "i2v-14B-FC"))


def test_wan_from_ai_toolkit():
    job = "config:\n  process:\n    - model: {arch: wan21}\n      datasets:\n"
    job += "        - {folder_path: /clips, num_frames: 41, "
    job += "shrink_video_to_frames: false, fps: 12}\n"
    result = from_text("job: extension\n" + job)
    assert (result["options"]["frames"], result["options"]["frame-rate"]) == ("41", "12")
    assert "wan21" not in notes(result)


def job(arch="zimage", **sections):
    process = {"model": {"arch": arch}, "network": {"linear": 2}} | sections
    return {"config": {"name": "fern", "process": [process]}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"if a; then\n{TRAIN}--seed 1\nelse\n{TRAIN}--seed 2\nfi", "several training commands"),
        (f'c="{TRAIN}"\nc="$c --seed 1"\n$c', "“$c”"),
        (f"exit 0\n{TRAIN}", "does not itself run"),
        (f"old() {{\n{TRAIN}\n}}", "does not itself run"),
        (f"bash <<E\n{TRAIN}\nE", "does not itself run"),
        (f"goto new\n{TRAIN}--seed 1\n:new\n{TRAIN}--seed 2", "several training commands"),
        (f"false && {TRAIN}--seed 1\n{TRAIN}--seed 2", "several training commands"),
        (TRAIN + "--max_train 5", "in full"),
        (TRAIN + "--network_dim eight", "“network_dim” = eight"),
        (TRAIN + "--network_dim 5000", "5000 for “rank”"),
        (TRAIN + "--config_file /gone/main.toml", "“/gone/main.toml” was not found"),
        (TRAIN + "--network_train_text_encoder_only", "only the text encoder"),
        ("python my_train.py --pretrained_model_name_or_path a", "“my_train.py”"),
        ("python train_dreambooth.py --instance_data_dir a", "whole model"),
        ("python sdxl_train.py --dataset_config a.toml", "whole model"),
        ({"training_method": "FINE_TUNE"}, "whole model"),
        ({"train_data_dir": "a", "learning_rate": 1e-6}, "whole model"),
        ({"model_family": "sdxl"}, "whole model"),
        ("micro_batch_size_per_gpu = 1\n[model]\ntype = 'sdxl'", "whole model"),
        (job(network=None, train={"steps": 5}), "whole model"),
        ({"model_family": "sdxl", "model_type": "lora", "controlnet": True}, "“controlnet”"),
        (job(type="slider"), "“slider”"),
        (job(trigger_word="${WHO}"), "“${WHO}”"),
        (job("flux2", network={"network_kwargs": {"only_if_contains": ["qkv"]}}), "only_if"),
        ({"engine": "rapid", "networkDim": 2}, "“rapid”"),
    ],
)
def test_settings_that_would_mean_something_else_are_refused(text, cause):
    assert cause in refused(text)


def test_a_named_file_is_found_in_a_project_that_has_moved():
    write_file("conf/main.toml", "network_dim = 24")
    write_file("main.toml", "network_dim = 2")
    assert options(TRAIN + "--config_file=/home/a/b/conf/main.toml", "rank") == ("24",)
    assert options(TRAIN + "--config_file=D:\\b\\conf\\main", "rank") == ("24",)


def test_regularisation_images_do_not_double_the_subjects_steps():
    line = TRAIN + "--reg_data_dir r --max_train_steps 600 --save_every_n_steps 100 "
    keys = ("steps", "batch-size", "checkpoint-every")
    assert options(line + "--train_batch_size 3", *keys) == ("300", "3", "50")
    assert options(line + "--train_batch_size 4", *keys) == ("600", "2", "100")
    sets = [{"folder_path": "a"}, {"folder_path": "r", "is_reg": True}]
    settings = job(datasets=sets, train={"steps": 600, "batch_size": 4}, save={"save_every": 100})
    assert options(settings, *keys) == ("300", "4", "50")


def test_sd_scripts_trains_on_the_first_line_and_reads_its_table(image_dir):
    lay_out(image_dir, "k/2_fern/a.png", "flat/b.png")
    write_file("k/2_fern/a.txt", "green, fern\nscanned in May\n")
    write_file("table.json", {"b": {"caption": "a tall fern"}})
    for flags, wanted in [("k", "green, fern"), ("flat --in_json table.json", "a tall fern")]:
        from_text(f"{TRAIN}--train_data_dir {flags}")
        assert report("dataset", "out/a.graft")["images"][0]["caption"] == wanted


@pytest.mark.parametrize(("given", "from_one", "plain"), [(1, "0", "0"), (4, "3", "4")])
def test_cfg_for_z_image(given, from_one, plain):
    sample = {"guidance_scale": given, "prompts": ["a [name]"]}
    found = options(job("zimage:turbo", sample=sample), "guidance", "sample-prompt")
    assert found == (from_one, "a fern")
    assert options(job("qwen_image", sample=sample), "guidance") == (str(given),)
    samples = [{"prompt": "a", "cfg_scale": given}]
    settings = {"training_method": "LORA", "model_type": "Z_IMAGE", "samples": samples}
    assert options(settings, "guidance") == (from_one,)
    write_file("prompts.txt", f"a --l {given}")
    line = "python zimage_train_network.py --dit a --network_dim 2 --sample_prompts prompts.txt"
    assert options(line, "guidance") == (plain,)


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ("python zimage_train_network.py --network_dim 2", {"attention", "feed_forward"}),
        (job(), {"attention", "feed_forward", "adaLN_modulation"}),
        (job(network={"network_kwargs": {"ignore_if_contains": ["feed", "adaLN"]}}), {"attention"}),
    ],
)
def test_z_image_gets_the_other_trainers_layers(tiny, image_dir, settings, kinds):
    (layers,) = options(settings, "layers")
    quick = {"resolution": 32, "steps": 1, "rank": 2, "layout": "diffusers"}
    graft("train", model=tiny("z-image"), images=image_dir, layers=layers, output="run", **quick)
    names = [name.split(".") for name in load_file("run/lora.safetensors")]
    assert {name[1] for name in names} == {"layers"} and {name[3] for name in names} == kinds


def test_the_address_of_one_file_keeps_that_file(tmp_path):
    page = "https://huggingface.co/a/b"
    settings = {"training_method": "LORA", "model_type": "Z_IMAGE", "base_model_name": page}
    settings["transformer"] = {"model_name": "https://huggingface.co/c/d/blob/main/e.safetensors"}
    settings["lora_model_name"] = f"{page}/resolve/main/f/g.safetensors?download=true"
    found = options(settings, "model", "vae", "text-encoder", "tokenizer", "init-lora")
    assert found == (f"{tmp_path}/e.safetensors", "a/b", "a/b", "a/b", "a/b/f/g.safetensors")
    assert "c/d/blob/main/e.safetensors" in "".join(imported("settings")["dropped"])


MUSUBI = "_train_network.py --dit m.safetensors --network_dim 2 "


@pytest.mark.parametrize(
    ("settings", "named", "variant"),
    [
        (f"qwen_image{MUSUBI}--model_version layered", "qwen-image-layered", ""),
        (f"qwen_image{MUSUBI}--edit", "qwen-image-edit", "qwen-image-edit"),
        (f"qwen_image{MUSUBI}--edit_plus", None, "qwen-image-edit-2509"),
        (f"qwen_image{MUSUBI}--model_version edit-2511", None, "qwen-image-edit-2511"),
        (f"qwen_image_21{MUSUBI}", None, ""),
        (f"wan{MUSUBI}--task t2v-14B-FC", "t2v-14B-FC", ""),
        (f"wan{MUSUBI}--task t2v-A14B", None, ""),
        (f"krea2{MUSUBI}", None, ""),
        (f"hv{MUSUBI}", "hv_train_network", ""),
        (f"flux_kontext{MUSUBI}", None, "flux1-kontext"),
        ("--pretrained_model_name_or_path black-forest-labs/FLUX.1-dev", None, ""),
        ("--pretrained_model_name_or_path black-forest-labs/FLUX.1-Fill-dev", "Fill", ""),
        ('{"training_method": "LORA", "model_type": "FLUX_FILL_DEV_1"}', "FLUX_FILL", ""),
        ("--pretrained_model_name_or_path Qwen/Qwen-Image-Edit-2511", None, ""),
        (f"flux_2{MUSUBI}--model_version klein-4b", None, "klein-distilled"),
        (json.dumps(job("qwen_image_edit")), "qwen_image_edit", ""),
        (json.dumps(job("zimage_l2p")), "zimage_l2p", ""),
        ("--pretrained_model_name_or_path Qwen/Qwen-Image-Edit", "Qwen-Image-Edit", ""),
        ('{"model_type": "lora", "model_family": "wan", "model_flavour": "vace-14b"}', "vace", ""),
    ],
)
def test_a_model_that_cannot_be_trained_is_named_first(settings, named, variant):
    result = from_text(settings)
    assert result["options"]["variant"] == variant
    if named is None:
        assert "cannot train" not in notes(result)
    else:
        assert "cannot train" in result["dropped"][0] and named in result["dropped"][0]


def test_pickles_are_named_and_wans_own_are_replaced():
    result = from_text(f"wan{MUSUBI}--t5 mine.pth --vae /m/Wan2.1_VAE.pth")
    assert "“mine.pth” is a pickle" in "".join(result["dropped"])
    assert result["options"]["vae"] == "" and "Wan2.1_VAE.pth" in "".join(result["changed"])


def test_defaults_and_ranges_are_each_scripts_own():
    keys = ("batch-size", "epochs", "learning-rate", "weight-decay", "resolution")
    line = "python train_text_to_image_lora_sdxl.py --pretrained_model_name_or_path a/b"
    assert options(line, *keys) == ("16", "100", "0.0001", "0.01", "1024")
    line = f"wan{MUSUBI}--max_timestep 300 --timestep_sampling "
    assert options(line + "sigma", "min-timestep", "max-timestep") == ("700", "1000")
    assert options(line + "shift", "min-timestep", "max-timestep") == ("0", "300")
    assert options(job(train={"timestep_type": "shift"}), "shift", "dynamic-shift") == ("3", "off")
    assert options(TRAIN + "--lr_scheduler_type CosineAnnealingLR", "schedule") == ("cosine",)
    assert "max_token_length" not in notes(imported(SEEDS / "branches.sh"))
    assert "max_token_length" in notes(from_text(TRAIN + "--max_token_length 225"))


def test_diffusion_pipe_ends_at_whichever_limit_comes_first(image_dir):
    lay_out(image_dir, "d/a.png", "d/b.png")
    write_file("data.toml", "resolutions = [64]\n[[directory]]\npath = 'd'\nnum_repeats = 3")
    text = "dataset = 'data.toml'\nepochs = 10\nmax_steps = %d\n[model]\ntype = 'sdxl'\n"
    text += "text_encoder_1_lr = 2e-5\n[adapter]\nrank = 2\n[optimizer]\nlr = 1e-4"
    assert options(text % 70, "epochs", "text-encoder-rate") == ("10", "2e-05")
    assert options(text % 50, "epochs", "steps") == ("0", "50")


def test_simpletuner_reads_its_lycoris_file():
    preset = {"target_module": ["Attention"], "module_algo_map": {"Attention": {"factor": 2}}}
    write_file("l.json", {"algo": "lokr", "linear_dim": 10000, "factor": 8, "apply_preset": preset})
    text = "model_type = 'lora'\nmodel_family = 'sdxl'\nlora_type = 'lycoris'\n"
    text += "lycoris_config='l.json'"
    assert options(text, "adapter", "rank", "alpha", "lokr-factor") == ("lokr", "1024", "1024", "8")
    assert "module_algo_map" in notes(imported("settings"))


def test_another_encoding_must_be_named():
    text = "[[datasets]]\nsubsets=[{image_dir='a', class_tokens='кот'}]"
    write({"a.toml": text.encode("cp1251")})
    assert "--text-encoding" in refusal("import", "a.toml", output="a.graft")
    found = report("import", "a.toml", output="a.graft", text_encoding="CP1251")["options"]
    assert (found["prompt"], found["text-encoding"]) == ("кот", "CP1251")
