from believer.command import collect_garbage_rarely

collect_garbage_rarely()  # As the commands do. It takes a quarter of an export's time.
