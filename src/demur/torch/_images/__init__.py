"""Train several image classifiers, and triage new images by model reference."""

from demur._core.extras import require

require("PIL", "images")
