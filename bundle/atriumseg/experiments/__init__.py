"""Train and score many times over: cross-validation, and the ablation with its baselines."""
