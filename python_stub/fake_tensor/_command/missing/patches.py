"""The patches for weights and packages that are missing."""

from ..._patching.lifetimes import Group

PATCHES: list[Group] = []
