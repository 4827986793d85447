"""The decision to accept or refer, and its guarantees. Nothing here changes after certify."""
