"""Manifests that users bring: reading, translating and hardening them."""
