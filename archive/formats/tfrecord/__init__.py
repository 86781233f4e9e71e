"""TFRecord framing and checksums, as dumps and event files use them."""
