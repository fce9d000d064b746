package filter

import (
	"github.com/alecthomas/participle/v2"
	"github.com/alecthomas/participle/v2/lexer"
)

// The grammar. Only parentheses recurse, so counting them bounds the parser's stack.
type (
	disjunction struct {
		Terms []*conjunction `parser:"@@ ( 'OR' @@ )*"`
	}
	conjunction struct {
		Factors []*factor `parser:"@@ ( 'AND' @@ )*"`
	}
	factor struct {
		Nots      []string     `parser:"@'NOT'*"`
		Group     *disjunction `parser:"( '(' @@ ')'"`
		Call      *call        `parser:"| @@"`
		Condition *condition   `parser:"| @@ )"`
	}
	call struct {
		Pos       lexer.Position
		Name      string  `parser:"@Function"`
		Arguments []*term `parser:"@@ ( ',' @@ )* ')'"`
	}
	condition struct {
		Subject    *term       `parser:"@@"`
		Comparison *comparison `parser:"( @@"`
		Is         *isTest     `parser:"| @@"`
		Match      *match      `parser:"| @@ )?"`
	}
	comparison struct {
		Operator string `parser:"@Operator"`
		Value    *term  `parser:"@@"`
	}
	isTest struct {
		Not bool `parser:"'IS' @'NOT'? 'NULL'"`
	}
	match struct {
		Not     bool    `parser:"@'NOT'?"`
		In      []*term `parser:"( 'IN' ( '(' @@ ( ',' @@ )* ')' | (?= Attribute) @@ )"`
		Between []*term `parser:"| 'BETWEEN' @@ 'AND' @@"`
		Like    []*term `parser:"| 'LIKE' @@ ( 'ESCAPE' @@ )? )"`
	}
	term struct {
		Pos            lexer.Position
		Typed          string   `parser:"  @Typed"`
		String         string   `parser:"| @String"`
		Number         string   `parser:"| @Number"`
		Constant       string   `parser:"| @( 'TRUE' | 'FALSE' | 'NULL' )"`
		Attribute      string   `parser:"| @Attribute"`
		Classification string   `parser:"| @Classification"`
		Path           []string `parser:"| @( Name | QuotedName ) ( '.' @( Name | QuotedName | Keyword ) )*"`
	}
)

const (
	quotedText = `'(?:[^']|'')*'`
	word       = `[\pL_][\pL\pM\pN_$]*`
)

// grammar is built once and never changed.
var grammar = participle.MustBuild[disjunction](
	participle.Lexer(lexer.MustSimple([]lexer.SimpleRule{
		{Name: "space", Pattern: `\s+`},
		{Name: "Typed", Pattern: `(?i:(?:date|time|timestamptz|timestamp(?:\s+with(?:out)?\s+time\s+zone)?)\s*|x)` + quotedText},
		{Name: "String", Pattern: quotedText},
		{Name: "Number", Pattern: `[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?`},
		{Name: "Function", Pattern: `(?i:isnan|starts_with)\s*\(`},
		{Name: "Name", Pattern: word},
		{Name: "Keyword", Pattern: word}, // Never lexed: the scanner gives this type to a Name.
		{Name: "QuotedName", Pattern: "\"(?:[^\"]|\"\")+\"|`(?:[^`]|``)+`"},
		{Name: "Attribute", Pattern: `:(?:[\pL_][\pL\pM\pN_.-]*|"(?:[^"]|"")+")`},
		{Name: "Classification", Pattern: `\{[^{}\s]+\}`},
		{Name: "Operator", Pattern: `<>|!=|<=|>=|==|[=<>]`},
		{Name: "Mark", Pattern: `[(),.]`},
	})),
	participle.CaseInsensitive("Keyword"),
	participle.UseLookahead(0),
)
