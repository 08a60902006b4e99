"""From keys to facts to a Reading: what the readers of trainers and in-house configs share."""
