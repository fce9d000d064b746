# The system tags of Databricks data classification.
# A published preset never changes: make the next version instead.
rules:
  - {classify: pii.name, label: [class.name]}
  - {classify: pii.email, label: [class.email_address]}
  - {classify: pii.phone, label: [class.phone_number]}
  - {classify: pii.address, label: [class.location]}
  - {classify: pii.ssn, label: [class.us_ssn]}
  - {classify: pii.national_id, label: [class.uk_nino, class.de_id_card, class.de_svnr, class.in_aadhaar, class.br_cpf, class.jp_my_number]}
  - {classify: pii.tax_id, label: [class.us_itin, class.de_tax_id, class.au_tfn]}
  - {classify: pii.passport, label: [class.passport, class.us_passport]}
  - {classify: pii.driver_license, label: [class.driver_license, class.us_driver_license]}
  - {classify: pii.card, label: [class.credit_card]}
  - {classify: pii.bank_account, label: [class.iban_code, class.us_bank_number]}
  - {classify: pii.ip, label: [class.ip_address]}
  - {classify: pii.url, label: [class.url]}
  - {classify: pii.vehicle, label: [class.vin, class.license_plate]}
  - {classify: pii.birth_date, label: [class.date_of_birth]}
  - {classify: pii.age, label: [class.age]}
  - {classify: pii.demographic, label: [class.marital_status]}
  - {classify: pii.health, label: [class.uk_nhs, class.au_medicare, class.health_data, class.medical_record_number]}
  - {classify: pii.biometric, label: [class.biometric_data, class.genetic_data]}
  - {classify: pii.sensitive, label: [class.ethnicity, class.sexual_orientation, class.criminal_background, class.religious_belief, class.political_opinion]}
  - {classify: pii.other, label: ["class.*"], fallback: true}
