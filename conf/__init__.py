"""The YAML presets, methods and tasks; installed as `lsr_lightning.conf`."""
