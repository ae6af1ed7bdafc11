"""Meta-reinforcement learning: task families, rollouts, policy gradients and TRPO."""
