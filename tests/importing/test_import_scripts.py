"""A command within a script imports as its shell would run it, or is refused."""

import subprocess
from pathlib import Path

import pytest

from other_trainers import TRAIN, from_text, notes, options, refused


@pytest.mark.parametrize(
    ("before", "flags", "cause"),
    [
        ("", "--seed=$SEED", "$SEED"),
        ("a=(--network_dim 8)", '"${a[@]}"', "${a[@]}"),
        ("a=--xformers\na+=' --network_dim 8'", "$a", "$a"),
        ("a='--network_dim 8 --seed 1'", "$a", "$a"),
        ("r=8\nif false; then\n r=9\nfi", "--network_dim $r", "$r"),
        ("if false; then r=9; fi", "--network_dim ${r:-8}", "${r:-8}"),
        ("r=8\n[ -f big ] && r=9", "--network_dim $r", "$r"),
        ("r=8\ncase $1 in big) r=9;; esac", "--network_dim $r", "$r"),
        ("big() { r=9; }\nr=8\nbig", "--network_dim $r", "$r"),
        ("r=8\nread -p 'Rank? ' r", "--network_dim $r", "$r"),
        ("r=8\nfor r in 2 4; do", "--network_dim $r; done", "$r"),
        ("r=8\nsource mine.sh", "--network_dim $r", "source"),
        (". mine.sh", "--network_dim ${r:-8}", "${r:-8}"),
        ("r=$((4 * 2))\ns=$r", "--network_dim $s", "$((4 * 2))"),
        ("", "--network_dim `cat rank`", "`cat rank`"),
        ("", '"$@"', "$@"),
        ("", '--output_name="{name}"', "{name}"),
        ("$r = 8\nif ($big) {\n $r = 9\n}", "--network_dim $r", "$r"),
        ("$r = 8\nif ($big){$r=9}", "--network_dim $r", "$r"),
        ("if exist big (\n echo big\n) else set r=9", "--network_dim %r%", "%r%"),
        ("$r = 4 * 2", "--network_dim $r", "$r"),
        ("$a = @('--network_dim', 8)", "@a", "@a"),
        ("set r=8\nif exist big set r=9", "--network_dim %r%", "%r%"),
        ("set r=8\nif exist big (\n set r=9\n)", "--network_dim %r%", "%r%"),
        ("set r=8\ngoto run\nset r=9\n:run", "--network_dim %r%", "%r%"),
        ("set a=--network_dim 8", "%a%", "%a%"),
        ("r=9 true", "--network_dim $r", "$r"),
        ("r=8\nunset r", "--network_dim $r", "$r"),
        ("r=8\ndeclare -i r=2*2", "--network_dim $r", "$r"),
        ("r=8\n((r *= 2))", "--network_dim $r", "$r"),
        ("r=8\nr[0]=9", "--network_dim $r", "$r"),
        ("r=8\nprintf -v r 9", "--network_dim $r", "$r"),
        ("r=8\nfalse &&\n r=9", "--network_dim $r", "$r"),
        (": ${r:=9}", "--network_dim ${r:-8}", "${r:-8}"),
        ("r=8\nf() {", "--network_dim $r; }\nr=9\nf", "r"),
        ("cat > d.toml <<E\nE", "--dataset_config d.toml", "d.toml"),
        ("sed -i s/8/9/ d.toml", "--dataset_config d.toml", "d.toml"),
        ("echo a=9 | tee d.toml", "--dataset_config d.toml", "d.toml"),
        ('r=8\neval "$(cat more)"', "--network_dim $r", "eval"),
        ("readonly r=8\nr=9", "--network_dim $r", "$r"),
        ("declare -r r=8\nr=9", "--network_dim $r", "$r"),
        ("a=8\nexport a=9 r=$a", "--network_dim $r", "$r"),
        ("r=8\ntrue | r=9", "--network_dim $r", "$r"),
        ("r=9 | true", "--network_dim $r", "$r"),
        ("r=9 &", "--network_dim $r", "$r"),
        ("$r = 8\n$r *= 2", "--network_dim $r", "$r"),
        ("$r = 8\n$r++", "--network_dim $r", "$r"),
        ("$r = 8\nforeach ($r in 2, 4) {", "--network_dim $r }", "$r"),
        ("set r=8\nif exist big echo big & set r=9", "--network_dim %r%", "%r%"),
        ("set r=8\ncall mine.bat", "--network_dim %r%", "call"),
    ],
)
def test_a_value_that_a_script_leaves_unknown_is_refused(before, flags, cause):
    message = refused(f"{before}\n{TRAIN}{flags}\n")
    assert f"“{cause}”" in message and "echo" in message


@pytest.mark.parametrize(
    "text",
    [
        f"if true; then r=8; {TRAIN}--network_dim $r; fi",
        f"cd a && r=8 && {TRAIN}--network_dim $r",
        f"r=\n{TRAIN}--network_dim ${{r:-'8'}} --wandb_api_key $KEY",
        f"$r = 8 # rank\nif ($a) {{ $b = 1 }}\n{TRAIN}--network_dim $r",
        f'set "r=8"\n{TRAIN}--network_dim %r%',
        f"{TRAIN}--network_di 8",
        f"$r = 8\n<#\n$r = 9\n#>\n{TRAIN}<# a #> --network_dim $r",
        f"$r = 8\n$a = @'\nIt's\n$r = 9\n'@\n{TRAIN}--network_dim $r",
        f"$r = 9\n[int]$R = 8\n$env:r = 7\n{TRAIN}--network_dim $r",
        f"function Old($a) {{\n{TRAIN}--network_dim 9\n}}\n{TRAIN}--network_dim 8",
        f"set r=9\n@set R=8\n@REM {TRAIN}\n:: set r=7\n{TRAIN}--network_dim %r%",
        f"set r=9\necho Don't\nset r=8\necho Won't\n{TRAIN}--network_dim %r%",
    ],
)
def test_a_value_that_a_script_determines_is_taken(text):
    assert options(text, "rank") == ("8",)


RANKED = TRAIN + "--network_dim $r"


@pytest.mark.parametrize(
    "text",
    [
        f'r=8\n: <<"OLD"\n{TRAIN}--network_dim 4\nOLD\n{RANKED}',
        f"r=8\ncat > notes.txt <<EOF\nr=9\n EOF\nr=7\nEOF\n{RANKED}",
        f"r=8\n:<<-A <<\\B\n\tr=9\n\tA\nr=7\nB\n{RANKED}",
        f"r=9\ncat <<< r=7 >/dev/null 2>&1; r=8\n{RANKED}",
        f"r=8\n: '\nr=9\n{RANKED}\n'\n: {TRAIN}--network_dim 4\n{RANKED}",
        f'r=8\nnote="\nr=9\n"\n{RANKED}',
        f"r=8\nr=9 {RANKED}",
        f"r=8\nr=9 true\n{RANKED}",
        f"a=8 r=$a\n{RANKED}",
        f"r=9\ndeclare -x r=8\n{RANKED}",
        f"r=9\nexport PATH r=8\n{RANKED}",
        f"r=8\nold() {{\n{TRAIN}--network_dim 4\n}}\n{RANKED}",
        f"r=8\nmain()\n{{\n{RANKED}\n}}\nmain",
        f"r=9\n(r=8; {RANKED})",
        f"r=8\n[ -d none ] && exit\n{RANKED}\nexit\n{TRAIN}--network_dim 4",
        f"{TRAIN}2>/dev/null --network_dim 8",
    ],
)
def test_a_script_means_what_it_does_in_bash(text):
    stub = 'python() { echo "${@: -1}"; }\n'
    ran = subprocess.run(["bash", "-c", stub + text], capture_output=True, check=True)
    assert ran.stdout == b"8\n"
    result = from_text(text)
    assert result["options"]["rank"] == "8" and "several runs" not in notes(result)


@pytest.mark.parametrize(
    ("before", "wanted"),
    [
        ("cd HERE/other", "other/kd"),
        ("cd other || exit 1", "other/kd"),
        ("cd /gone", "/gone/kd"),
        ("cd other/empty", "other/empty/kd"),
        ('cd /gone\ncd "$(dirname "$0")/other"', "other/kd"),
        ("root=$PWD\ncd other\ncd $root", "kd"),
        ("pushd other >/dev/null", "other/kd"),
        ("pushd other\npopd", "kd"),
        ('cd /d "%~dp0other"', "other/kd"),
        ("cd /d D:\\work", "/D:/work/kd"),
        ("Set-Location -Path $PSScriptRoot\\other", "other/kd"),
    ],
)
def test_paths_start_where_the_script_has_gone(tmp_path, before, wanted):
    for folder in ["kd", "other/kd", "other/empty"]:
        Path(folder).mkdir(parents=True)
    text = f"{before}\n{TRAIN}--train_data_dir kd".replace("HERE", str(tmp_path))
    assert options(text, "images") == (str(tmp_path / wanted),)


@pytest.mark.parametrize(
    "before", ["cd $WORK", "[ -d a ] && cd a", "if exist a cd a", "cd -", "source mine.sh"]
)
def test_an_unknown_folder_matters_only_to_relative_paths(before):
    assert "“kd” starts at a folder" in refused(f"{before}\n{TRAIN}--train_data_dir kd")
    assert options(f"{before}\n{TRAIN}--train_data_dir /kd", "images") == ("/kd",)


def test_a_model_is_found_where_the_script_has_gone(tmp_path):
    Path("other/models/mine").mkdir(parents=True)
    line = f"cd other\n{TRAIN}--pretrained_model_name_or_path "
    assert options(line + "models/mine", "model") == (f"{tmp_path}/other/models/mine",)
    assert options(line + "a/b", "model") == ("a/b",)


@pytest.mark.parametrize(
    "launcher",
    ["torchrun --nproc_per_node=2", "torchrun --nproc-per-node 2", "deepspeed --num_gpus 2"],
)
def test_every_launcher_counts_its_gpus(launcher):
    assert options(TRAIN.replace("python", launcher), "accumulate") == ("2",)
