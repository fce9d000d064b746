# The tags of Snowflake sensitive data classification, with or without SNOWFLAKE.CORE in
# front. Snowflake tags a US SSN as NATIONAL_IDENTIFIER, so that is also pii.ssn.
# A published preset never changes: make the next version instead.
rules:
  - {classify: pii.name, label: ["*semantic_category=name"]}
  - {classify: pii.email, label: ["*semantic_category=email"]}
  - {classify: pii.phone, label: ["*semantic_category=phone_number"]}
  - {classify: pii.address, label: ["*semantic_category=*street_address"]}
  - {classify: pii.location, label: ["*semantic_category=city", "*semantic_category=us_city", "*semantic_category=*country", "*semantic_category=*county", "*semantic_category=*postal_code", "*semantic_category=administrative_area_*", "*semantic_category=us_state_or_territory", "*semantic_category=latitude", "*semantic_category=longitude", "*semantic_category=lat_long"]}
  - {classify: pii.ssn, label: ["*semantic_category=us_ssn", "*semantic_category=national_identifier"]}
  - {classify: pii.national_id, label: ["*semantic_category=national_identifier"]}
  - {classify: pii.tax_id, label: ["*semantic_category=tax_identifier"]}
  - {classify: pii.passport, label: ["*semantic_category=*passport"]}
  - {classify: pii.driver_license, label: ["*semantic_category=*drivers_license"]}
  - {classify: pii.card, label: ["*semantic_category=payment_card"]}
  - {classify: pii.bank_account, label: ["*semantic_category=*bank_account", "*semantic_category=iban"]}
  - {classify: pii.ip, label: ["*semantic_category=ip_address"]}
  - {classify: pii.device, label: ["*semantic_category=imei"]}
  - {classify: pii.url, label: ["*semantic_category=url"]}
  - {classify: pii.vehicle, label: ["*semantic_category=vin"]}
  - {classify: pii.birth_date, label: ["*semantic_category=date_of_birth", "*semantic_category=year_of_birth"]}
  - {classify: pii.age, label: ["*semantic_category=age"]}
  - {classify: pii.demographic, label: ["*semantic_category=gender", "*semantic_category=marital_status", "*semantic_category=occupation"]}
  - {classify: pii.health, label: ["*semantic_category=medicare_number"]}
  - {classify: pii.sensitive, label: ["*semantic_category=ethnicity"]}
  - {classify: pii.salary, label: ["*semantic_category=salary"]}
  - {classify: pii.other, label: ["*semantic_category"], fallback: true}
  - {classify: privacy.identifier, label: ["*privacy_category=identifier"]}
  - {classify: privacy.quasi_identifier, label: ["*privacy_category=quasi_identifier"]}
  - {classify: privacy.sensitive, label: ["*privacy_category=sensitive"]}
