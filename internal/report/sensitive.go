package report

import (
	"slices"
	"strings"
	"unicode"

	"github.com/bergway/bergway/internal/model"
)

// A hint says that a column whose name has one of the phrases probably holds such data.
type hint struct {
	looksLike string
	phrases   []string
}

func hints() []hint {
	return []hint{
		{"a national id", strings.Fields("ssn socialsecurity nationalid nationalinsurance taxid passport driverslicense driverlicense drivinglicence aadhaar cpf")},
		{"an email address", strings.Fields("email emails")},
		{"a phone number", strings.Fields("phone phones telephone mobilenumber cellnumber msisdn fax")},
		{"a person's name", strings.Fields("firstname lastname middlename fullname givenname familyname maidenname surname customername patientname")},
		{"a payment card", strings.Fields("creditcard debitcard cardnumber cardno ccnumber ccnum pan cvv cvc")},
		{"a bank account", strings.Fields("iban accountnumber bankaccount routingnumber sortcode")},
		{"a date of birth", strings.Fields("dob birth birthdate birthday")},
		{"an IP address", strings.Fields("ip ipaddress ipv")},
		{"a location", strings.Fields("address street postcode postalcode zipcode latitude longitude")},
		{"pay", strings.Fields("salary wage income")},
		{"health or belief", strings.Fields("diagnosis medicalrecord mrn ethnicity religion")},
		{"a credential", strings.Fields("password passwd secret apikey accesstoken refreshtoken privatekey")},
	}
}

// looksLike says what a field's name suggests that it holds, or returns "".
func looksLike(f *model.Field, hints []hint) string {
	words := wordsOf(f.Name)
	if f.Role != model.StructField || f.Type == "boolean" || len(words) == 0 {
		return ""
	}
	// email_sent_at and phone_count are about such data, and do not hold it.
	aboutIt := []string{"at", "count", "flag", "type", "status", "verified", "length"}
	if slices.Contains(aboutIt, words[len(words)-1]) {
		return ""
	}
	// Phrases are run together, so that first_name and firstname both match.
	candidates := slices.Clone(words)
	for i := 1; i < len(words); i++ {
		candidates = append(candidates, words[i-1]+words[i])
	}
	for _, h := range hints {
		for _, phrase := range h.phrases {
			if slices.Contains(candidates, phrase) {
				return h.looksLike
			}
		}
	}
	return ""
}

// wordsOf splits snake_case, camelCase and the like into lower-case words.
func wordsOf(name string) []string {
	var spaced strings.Builder
	runes := []rune(name)
	for i, r := range runes {
		if i > 0 && unicode.IsUpper(r) && (unicode.IsLower(runes[i-1]) || i+1 < len(runes) && unicode.IsLower(runes[i+1])) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
	}
	return strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) })
}
