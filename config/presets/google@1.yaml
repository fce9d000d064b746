# The infoTypes of Google Sensitive Data Protection, from table properties or labels files.
# A type counts as a key or as any key's value. LOCATION and GENDER are common words, so
# they need a key that says what they are.
# A published preset never changes: make the next version instead.
rules:
  - {classify: pii.name, label: [person_name, "*=person_name"]}
  - {classify: pii.email, label: [email_address, "*=email_address"]}
  - {classify: pii.phone, label: [phone_number, "*=phone_number"]}
  - {classify: pii.address, label: [street_address, "*=street_address"]}
  - {classify: pii.location, label: ["*pii*=location", "*info*type*=location"]}
  - {classify: pii.ssn, label: [us_social_security_number, "*=us_social_security_number"]}
  - {classify: pii.tax_id, label: [us_individual_taxpayer_identification_number, "*=us_individual_taxpayer_identification_number"]}
  - {classify: pii.passport, label: [us_passport, "*=us_passport"]}
  - {classify: pii.driver_license, label: [us_drivers_license_number, "*=us_drivers_license_number"]}
  - {classify: pii.card, label: [credit_card_number, "*=credit_card_number"]}
  - {classify: pii.bank_account, label: [iban_code, "*=iban_code", us_bank_routing_micr, "*=us_bank_routing_micr"]}
  - {classify: pii.ip, label: [ip_address, "*=ip_address"]}
  - {classify: pii.birth_date, label: [date_of_birth, "*=date_of_birth"]}
  - {classify: pii.demographic, label: ["*pii*=gender", "*info*type*=gender"]}
  - {classify: pii.health, label: [us_healthcare_npi, "*=us_healthcare_npi"]}
  - {classify: pii.other, label: ["*info*type*"], fallback: true}
