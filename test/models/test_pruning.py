import torch
from made import close, smooth

from terrasigma.models.networks import unets
from terrasigma.models.networks.pruning import prune

FED = torch.from_numpy(smooth(2, 3, 48, 48))


@torch.no_grad()
def test_only_channels_that_never_fire_are_removed():
    torch.manual_seed(0)
    network = unets.lean(3, 2)
    for layer, _ in network.links:
        layer.bias[::2], layer.bias[1::2] = -1e5, 0.5
    rare = network.down[1][0]  # one more channel fires, and only in the second crop
    rare.weight[0], rare.bias[0] = 1, -1000
    fed = FED.clone()
    fed[1, :, 20:24, 20:24] = 100
    expected = network(fed)
    prune(network, lambda: [network(crop[None]) for crop in fed.flip(0)])
    close(network(fed), expected, 1e-4)
    assert [len(layer.weight) for layer, _ in network.links][:3] == [24, 24, 32]


@torch.no_grad()
def test_a_layer_that_is_all_dead_keeps_a_few_channels():
    network = unets.lean(3, 2)
    layer = network.down[3][0]
    layer.bias[:] = -100
    expected = network(FED)
    prune(network, lambda: network(FED))
    close(network(FED), expected)
    assert len(layer.weight) == 8
