# Prune the starting weights' context branches, for distillation.
prune: 16
train_locator: false
spoil: true
strong: true
