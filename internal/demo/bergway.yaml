# The demo's configuration. Edit it while the demo runs, or serve it later with
#   bergway serve --config <this file>
version: 1

server:
  listen: "{{listen}}"
  admin_listen: "{{admin_listen}}"

# Two catalogs that label their columns differently. Either could be Unity, Glue or Polaris.
upstreams:
  crm:
    type: local
    label_sources: [properties]   # a table property such as label.column.ssn.pii = ssn
  billing:
    type: local
    label_sources: [docs]         # a column comment such as "Card number [data-class=pan]"

default_warehouse: crm
warehouses:
  crm: {upstream: crm}
  billing: {upstream: billing}

auth:
  clients:
    - {id: engineer, secret: "{{engineer_secret}}", groups: [engineers]}
    - {id: analyst, secret: "{{analyst_secret}}", groups: [analysts]}

# Each catalog's labels become the same classifications...
labels:
  rules:
    - {label: pii=name, upstream: crm, classify: pii.name}
    - {label: pii=email, upstream: crm, classify: pii.email}
    - {label: pii=ssn, upstream: crm, classify: pii.ssn}
    - {label: pii=birth-date, upstream: crm, classify: pii.birth_date}
    - {label: data-class=person-name, upstream: billing, classify: pii.name}
    - {label: data-class=pan, upstream: billing, classify: pii.card}

# ...so one policy covers both, and names no catalog's label.
policy:
  grants:
    - {name: engineers, to: group:engineers, resource: [crm, billing], allow: [write, create, drop]}
    - {name: analysts, to: group:analysts, resource: [crm, billing], allow: read}
  masks:
    - {name: names-and-emails, classification: [pii.name, pii.email], action: mask-alphanum, except: group:engineers}
    - {name: last-four, classification: [pii.ssn, pii.card], action: show-last-4, except: group:engineers}
    - {name: birth-year, classification: pii.birth_date, action: truncate-to-year, except: group:engineers}
