"""The broker's log. traitlets sets it up, and knows it by the name of the `Broker` class."""

import logging

log = logging.getLogger("Broker")
