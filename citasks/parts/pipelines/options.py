"""The help for the options by which several tasks choose jobs."""

CELL = "A cell's name or id, or a group such as tests-3.8. Repeat it for more."
PROFILE = "The profile to follow, or auto. Default: CITASKS_PROFILE, or else none."
SHARDS = "How many jobs each cell is split into. A profile has its own `shards`."
