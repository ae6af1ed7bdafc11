"""Each classifier on a tiny network in float64, and what an engine makes of it."""

import torch
from toys import random_episodes

from meta_exp import algorithms
from meta_exp.learners import Conv4

CLASSIFIERS = {
    "maml": lambda network: algorithms.MAML(network, inner_steps=2),
    "lstm": lambda network: algorithms.LSTMMetaLearner(network, inner_steps=2),
    "meta_sgd": lambda network: algorithms.MetaSGD(network, inner_steps=2),
    "maml_pp": lambda network: algorithms.MAMLPlusPlus(network, inner_steps=2, test_inner_steps=3, first_order_until=0),
    "anil": lambda network: algorithms.ANIL(network, inner_steps=2),
    "reptile": lambda network: algorithms.Reptile(network, inner_steps=2, inner_batch_size=2),
    "learned_optimizer": lambda network: algorithms.LearnedOptimizer(network, inner_steps=3, truncate_every=2),
    "finetune": lambda network: algorithms.Finetune(network, 0.1, inner_steps=2, n_train_classes=7),
    "nearest_neighbor": lambda network: algorithms.NearestNeighbor(network, 3, n_train_classes=7),
    "matching": lambda network: algorithms.MatchingNetwork(network, 3, cosine_scale=10.0),
    "matching_fce": lambda network: algorithms.MatchingNetwork(network, 3, full_context=True),
    "protonet": lambda network: algorithms.ProtoNet(network, 3),
    "r2d2": algorithms.R2D2,
    "proto_maml": algorithms.ProtoMAML,
    "imaml": lambda network: algorithms.ImplicitMAML(network, inner_steps=2, cg_steps=2),
    "tim": lambda network: algorithms.TIM(network, 3, n_train_classes=7, inner_steps=2, centre=True),
    "logistic": lambda network: algorithms.Logistic(network, 3, n_train_classes=7),
    "meta_curvature": algorithms.MetaCurvature,
    "in_context": lambda network: algorithms.InContext(network, layers=1, heads=2, head_size=2),
}
# These only combine parts of the others, so the tests of the engines leave them out.
RELATIVES = {
    "boil": algorithms.BOIL,
    "simpleshot": lambda network: algorithms.SimpleShot(network, 3, n_train_classes=7),
    "meta_baseline": lambda network: algorithms.MetaBaseline(network, 3, n_train_classes=7),
}


def build(name, network=None):
    method = (CLASSIFIERS | RELATIVES)[name](network or Conv4((1, 8, 8), 3, width=3, head_init="xavier")).double()
    for weight in method.parameters():
        weight.data += 0.05 * weight.requires_grad * torch.randn_like(weight)
    return method


def three_way_episodes():
    return random_episodes(2)._replace(task=torch.tensor([[6, 0, 3], [1, 3, 2]]))


def outcome(engine, episodes, query_norm="batch"):
    engine.algorithm.train()
    loss = engine.meta_gradient(episodes, query_norm)
    gradients = [weight.grad.clone() for weight in engine.algorithm.parameters() if weight.grad is not None]
    engine.algorithm.eval()
    return loss, gradients, engine.scores(episodes, ("batch", "support"))
