"""All that has memory: quarantine, drift, the ledger, the audit and the adaptive gate."""
