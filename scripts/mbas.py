"""The label values of the MBAS 2024 challenge."""

WALL, RIGHT_ATRIUM, LEFT_ATRIUM = 1, 2, 3
