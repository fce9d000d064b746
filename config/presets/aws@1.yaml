# The entity types of AWS Glue sensitive data detection. Users choose their own LF-tag keys,
# so a type counts as a key or as any key's value. EMAIL could be a team's name, so it needs
# a key that says what it is.
# A published preset never changes: make the next version instead.
rules:
  - {classify: pii.name, label: [person_name, "*=person_name"]}
  - {classify: pii.email, label: ["*pii*=email", "*entity*=email"]}
  - {classify: pii.phone, label: [phone_number, "*=phone_number"]}
  - {classify: pii.ssn, label: [usa_ssn, "*=usa_ssn"]}
  - {classify: pii.tax_id, label: [usa_itin, "*=usa_itin"]}
  - {classify: pii.passport, label: [usa_passport_number, "*=usa_passport_number"]}
  - {classify: pii.driver_license, label: [usa_driving_license, "*=usa_driving_license"]}
  - {classify: pii.card, label: [credit_card, "*=credit_card"]}
  - {classify: pii.bank_account, label: [bank_account, "*=bank_account"]}
  - {classify: pii.ip, label: [ip_address, "*=ip_address"]}
  - {classify: pii.device, label: [mac_address, "*=mac_address"]}
  - {classify: pii.health, label: [usa_dea_number, "*=usa_dea_number", usa_hcpcs_code, "*=usa_hcpcs_code", usa_cpt_code, "*=usa_cpt_code", usa_national_drug_code, "*=usa_national_drug_code"]}
  - {classify: pii.health, label: [usa_national_provider_identifier, "*=usa_national_provider_identifier", usa_health_insurance_claim_number, "*=usa_health_insurance_claim_number"]}
  - {classify: pii.health, label: [usa_medicare_beneficiary_identifier, "*=usa_medicare_beneficiary_identifier"]}
