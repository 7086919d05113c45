import json

import pytest
import tokenizers

from bert_jax.cli.main import main

TEXTS = [f"The red boat left on day {n}. It came back on day {n + 1}." for n in range(30)]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("\n\n".join(TEXTS))

    def run_command(line, code=0):
        assert main(line.split()) == code
        return capsys.readouterr()

    return run_command


def test_prepare_reports_on_stdout_and_reuses_its_tokenizer(run):
    first, again = (run("prepare --data a.txt --out corpus --json") for _ in range(2))
    assert json.loads(first.out) == json.loads(again.out)
    assert json.loads(first.out)["documents"] == 30
    assert "blank lines between documents" in first.err
    assert "Training" in first.err
    assert "Training" not in again.err
    assert (
        json.loads(first.out)["fingerprint"] in run("prepare --data a.txt --out other --tokenizer corpus").out
    )


def test_prepare_warns_of_duplicates_skipped_records_and_unknown_tokens(run, tmp_path):
    run("tokenizer train --data a.txt --out tokenizer")
    (tmp_path / "b.jsonl").write_text('{"text": "鳥 boat"}\n' * 9 + '{"text": "red"}\n{"text\n')
    output = run(
        "prepare --data b.jsonl --out corpus --tokenizer tokenizer --json --set text.skip_bad_records=true"
    )
    metadata = json.loads(output.out)
    assert (metadata["duplicates"], metadata["skipped_records"], metadata["unknown_rate"]) == (8, 1, 9 / 19)
    for part in (
        "80.0%",
        "text.deduplicate=true",
        "b.jsonl, line 11",
        "47.4% of the tokens are unknown",
        "鳥",
    ):
        assert part in output.err


@pytest.mark.parametrize("kind", ["wordpiece", "sentencepiece"])
def test_train_then_encode_gives_a_list_for_every_line(kind, run, tmp_path):
    command = f"tokenizer train --data a.txt --out t --kind {kind} --vocab-size 70 --json"
    assert json.loads(run(command).out)["vocab_size"] <= 70
    lines = ["The red boat.", "", "It\u2028left."]
    (tmp_path / "lines.txt").write_bytes("\r\n".join(lines).encode("utf-16"))
    reference = tokenizers.Tokenizer.from_file(str(tmp_path / "t/tokenizer.json"))
    printed = run("tokenizer encode t --data lines.txt").out.splitlines()
    assert list(map(json.loads, printed)) == [
        reference.encode(x, add_special_tokens=False).ids for x in lines
    ]
    run(command)
    assert "different tokenizer" in run(f"{command} --set tokenizer.lowercase=true", code=2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prepare --data *.jsonl --out corpus", "matches no data files"),
        ("prepare --data a.txt --out corpus --set text.feild=x", "Did you mean text.field"),
        ("prepare --data a.txt --out corpus --set data.seq_len=64", "setting of `pretrain`"),
        ("prepare --data a.txt --out corpus --workers 0", "Give 1 or more"),
        ("prepare --data a.txt --out corpus --tokenizer a.txt", "a.txt has"),
        ("prepare --data a.txt --out corpus --tokenizer t --set tokenizer.lowercase=true", "one was given"),
        ("tokenizer train --data a.txt --out corpus --vocab-size 0", "vocab_size"),
        ("tokenizer encode gone.json --data a.txt", "does not exist"),
    ],
)
def test_bad_input_exits_2_with_one_message(line, message, run, tmp_path):
    output = run(line, code=2)
    assert message in output.err
    assert not output.out
    assert not (tmp_path / "corpus").exists()
