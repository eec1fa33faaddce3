from pathlib import Path

import pytest

from hstr_ros import HstrError
from hstr_ros.training.recipe import Recipe, make_recipe

PAPER = Path(__file__).parents[1] / "config" / "train_paper.yaml"


def test_the_papers_recipe():
    recipe = make_recipe(PAPER, {"data": ["vimeo"]})
    assert (recipe.model, recipe.loss, recipe.crop, recipe.gap) == ("hstrnet", "l1", 128, 1)
    assert (recipe.rotation, recipe.flip, recipe.epochs, recipe.rate) == (10, 0.2, 62, 1e-5)


def test_flags_override_the_file_and_steps_replace_epochs():
    recipe = make_recipe(PAPER, {"steps": "7", "rate": "2e-4", "crop": None})
    assert (recipe.steps, recipe.epochs, recipe.rate, recipe.crop) == (7, 0, 2e-4, 128)


def test_defaults_and_the_gentler_rate_of_fine_tuning():
    assert make_recipe(None, {}) == Recipe()
    assert make_recipe(None, {"weights": "shipped"}).rate == pytest.approx(Recipe.rate / 10)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_yaml_as_editors_save_it(tmp_path, encoding, newline):
    lines = ["rate: 1e-5  ", "", "steps: 3e4", "batch: '8'", "optimizer: Adam", "data: vidéos"]
    (tmp_path / "r.yaml").write_bytes(newline.join([*lines, "weights:"]).encode(encoding))
    data = [str(tmp_path / "vidéos")]
    expected = Recipe(rate=1e-5, steps=30_000, batch=8, optimizer="adam", data=data)
    assert make_recipe(tmp_path / "r.yaml", {}) == expected


def test_a_written_recipe_reads_back(tmp_path):
    recipe = make_recipe(PAPER, {"data": ["no: #1"], "settings": {"variant": "b"}, "weights": "w"})
    (tmp_path / "r.yaml").write_text(recipe.to_yaml())
    assert make_recipe(tmp_path / "r.yaml", {}) == recipe


@pytest.mark.parametrize(
    "text, remedy",
    [
        ("stpes: 3", "no key 'stpes': use steps$"),
        ("lr: 3", "no key 'lr': use model, .*rate"),
        ("steps: 2.5", "whole number"),
        ("steps: yes", "whole number"),
        ("steps: 0", "1 to"),
        ("rate: 0,001", "use a number"),
        ("rate: .nan", "use a number"),
        ("crop: 130", "multiple of 4"),
        ("model: big", "lite or lite-large"),
        ("rotation: 10", "--model hstrnet"),
        ("epochs: 2", "--data"),
        ("settings: b", "variant: full"),
        ("data: {a: b}", "give a path"),
        ("steps:3", "key: value"),
        ("", "key: value"),
        ("steps: 3\n\trate: 1", "line 2"),
        ("steps: !!python/name:print", "not YAML"),
    ],
)
def test_a_mistake_gets_one_line_with_the_remedy(tmp_path, text, remedy):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(HstrError, match=remedy) as error:
        make_recipe(tmp_path / "r.yaml", {})
    assert "\n" not in str(error.value)
