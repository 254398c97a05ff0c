"""A strict, seeded, pretend HubSpot, for trying crmferry and for testing any HubSpot client."""

from .core import Call, Sandbox
from .faults import Answer, Fault
from .model.account import Account, Record
from .model.row import Author
from .switches import Switches
from .wire import Request

__all__ = ["Account", "Answer", "Author", "Call", "Fault", "Record", "Request", "Sandbox", "Switches"]
