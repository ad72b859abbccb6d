"""What a run is to do: the schema, the presets, and the choices made from measurements."""
