import json
import shutil

import pytest

from bert_jax.data.readers import find_sources
from bert_jax.errors import InputError

TEXTS = [f"Boat {n} is red.\nIt is in 港 {n}." for n in range(40)]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    import tensorflow_datasets as tfds

    class HarbourLog(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = tfds.features.FeaturesDict(
                {"title": tfds.features.Text(), "text": tfds.features.Text()}
            )
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _split_generators(self, manager):
            return {"train": self._generate_examples(TEXTS), "test": self._generate_examples(TEXTS[:3])}

        def _generate_examples(self, texts):
            return ((n, {"title": f"Day {n}", "text": text}) for n, text in enumerate(texts))

    root = tmp_path_factory.mktemp("tfds")
    for form in ("tfrecord", "array_record"):
        config = tfds.download.DownloadConfig(num_shards=3, try_download_gcs=False)
        HarbourLog(data_dir=root / form, file_format=form).download_and_prepare(download_config=config)
    return root


@pytest.mark.parametrize("form", ["tfrecord", "array_record"])
def test_a_dataset_by_name_or_folder_and_in_slices(read, datasets, form, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(datasets / form))
    assert read("tfds:harbour_log") == TEXTS
    assert read("tfds:harbour_log:1.0.0@test", field="title") == ["Day 0", "Day 1", "Day 2"]
    monkeypatch.setattr("bert_jax.data.readers.tfds._SLICE_BYTES", 1000)
    by_folder = f"tfds:{datasets / form}/harbour_log/1.0.0"
    assert len(find_sources([by_folder])) > 1
    assert read(by_folder) == TEXTS


def test_a_dataset_that_is_not_prepared_yet_is_prepared(read, datasets, monkeypatch, tmp_path):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    assert read("tfds:harbour_log") == TEXTS


def test_a_test_split_has_to_be_named_even_if_it_is_the_only_one(read, datasets, tmp_path):
    folder = shutil.copytree(datasets / "tfrecord/harbour_log/1.0.0", tmp_path / "harbour_log/1.0.0")
    info = json.loads((folder / "dataset_info.json").read_text())
    info["splits"] = [split for split in info["splits"] if split["name"] == "test"]
    (folder / "dataset_info.json").write_text(json.dumps(info))
    with pytest.raises(InputError, match="@SPLIT with one of: test"):
        read(f"tfds:{folder}")
    assert read(f"tfds:{folder}@test") == TEXTS[:3]


def test_a_wrong_name_or_split_is_refused(read, datasets, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(datasets / "tfrecord"))
    with pytest.raises(InputError, match="one of: train, test"):
        read("tfds:harbour_log@dev")
    with pytest.raises(InputError, match="TFDS_DATA_DIR"):
        read("tfds:harbour_lgo")
