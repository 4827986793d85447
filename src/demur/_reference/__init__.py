"""Score a deployed model's predictions by consulting reference models."""
