package audit

// KeyPurpose names the chain's key among those derived from the gateway's secret key.
const KeyPurpose = "audit"
