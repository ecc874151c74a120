"""The `method` of rocMLIR rows, by which the `quicktune` export tells them apart."""

TUNING = "tuning_driver"  # one config among all that were tried
WINNER = "tuning_winner"  # the best config alone
VALIDATION = "validation"  # a listed config, timed again
