"""Loading weights into a network that has other classes."""

import torch
from torch import nn

from inkmill.generators.training.layers import load_resized_weights


def build_classifier(class_count):
    return nn.ModuleDict({"body": nn.Linear(4, 4), "head": nn.Linear(4, class_count)})


def test_appended_classes_keep_initial_weights():
    source = build_classifier(2)
    target = build_classifier(3)
    expected_head = torch.cat([source.head.weight, target.head.weight[2:]])
    load_resized_weights(target, source.state_dict())
    assert torch.equal(target.head.weight, expected_head)
    assert torch.equal(target.body.weight, source.body.weight)


def test_head_rows_are_matched_by_class():
    source = build_classifier(3)
    target = build_classifier(2)
    expected_head = torch.stack([source.head.weight[2], target.head.weight[1]])
    load_resized_weights(target, source.state_dict(), classes=["c", "d"], source_classes=["a", "b", "c"])
    assert torch.equal(target.head.weight, expected_head)
    assert torch.equal(target.body.weight, source.body.weight)
