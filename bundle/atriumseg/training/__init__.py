"""Train both passes: sampling, augmentation, the split and the Ignite handlers."""
