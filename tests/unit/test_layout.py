"""Includes point one way."""
import graphlib
import re

import pytest

from harness.programs import ROOT

MAY_INCLUDE = {
    "common": set(),
    "worker": {"common"},
    "policies": {"common"},
    "providers": {"common"},
    "demand": {"common", "providers"},
    "controller": {"common", "providers", "demand", "policies"},
}


def included_by(folder):
    return {name for path in folder.rglob("*.[ch]") for name in re.findall(r'#include "(.*)"', path.read_text())}


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_a_layer_includes_only_those_below_it(layer):
    assert {name.split("/")[0] for name in included_by(ROOT / layer)} - {layer} == MAY_INCLUDE[layer]


@pytest.mark.parametrize("layer", ["controller", "providers"])
def test_the_folders_of_a_layer_form_no_cycle(layer):
    graph = {folder.name: {name.split("/")[1] for name in included_by(folder) if name.startswith(layer)} - {folder.name}
             for folder in (ROOT / layer).iterdir() if folder.is_dir()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph) != set()
