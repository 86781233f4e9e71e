"""The Archive class: one mixin a topic, each a thin layer over the SQL."""
