package sql92

import (
	"strings"
	"testing"
)

func TestErrors(t *testing.T) {
	for _, tc := range []struct{ filter, begins, ends string }{
		{"", "line 1, column 1: found the end of the filter", `expected a property name, a value or "("`},
		{"a != 1", `line 1, column 3: found "!=", expected an operator`, "write <> for not equal"},
		{"a == 1", `line 1, column 3: found "=="`, "write a single ="},
		{"a like 'x%'", `line 1, column 3: found "like"`, "use CONTAINS, STARTSWITH or ENDSWITH"},
		{"a NOT LIKE 'x%'", `line 1, column 7: found "LIKE"`, "use CONTAINS, STARTSWITH or ENDSWITH"},
		{`a = "x"`, `line 1, column 5: found "\""`, "strings take single quotes"},
		{"a = NULL", "line 1, column 5: cannot compare with NULL", "write IS NULL or IS NOT NULL"},
		{"a = 1\r\nAND b = '订单' && c", `line 2, column 14: found "&&"`, "write AND"},
		{"a = 'it''s", `line 1, column 5: found "'"`, "this string is never closed"},
		{"a = 1 /*/", `line 1, column 7: found "/*"`, "this comment is never closed"},
		{"(a = 1", "line 1, column 7: found the end", `or ")"`},
		{"a = 1 b = 2", `line 1, column 7: found "b"`, "the end of the filter"},
		{"a = 1) AND b = 2", `line 1, column 6: found ")"`, "the end of the filter"},
		{"a = 007", `line 1, column 6: found "0"`, "to compare it as text"},
		{"a > 0L AND b = 2", `line 1, column 6: found "L"`, "remove the suffix from the number"},
		{"user-id = 1", `line 1, column 5: found "-"`, "only ASCII letters, digits, _ and $"},
		{"a > 'x'", `line 1, column 5: found "'x'"`, "only numbers have an order"},
		{"NOT a > 1", "line 1, column 1: found a condition", "write NOT (...)"},
		{"a IN (1)", `line 1, column 7: found "1"`, "expected a string in single quotes"},
		{"1 IN ('1')", `line 1, column 1: found "1"`, "a property name before IN"},
		{"a BETWEEN 5 AND 1.5", "line 1, column 11: the bounds", `put "1.5" before "5"`},
		{"a = 1 OR 2", `line 1, column 10: found "2"`, "expected a condition"},
		{"TRUE = 1", `line 1, column 8: found "1"`, "expected TRUE or FALSE"},
		{"a > 9223372036854775808", "line 1, column 5", "fits in 64 bits"},
		{"a > 1e999", "line 1, column 5", "range of a double"},
		{"a > 1e-999", "line 1, column 5", "range of a double"},
		{"a " + strings.Repeat("b", 99), `line 1, column 3: found "` + strings.Repeat("b", 40) + `"...,`, "the end of the filter"},
		{strings.Repeat("(", MaxDepth+1) + "a", "line 1, column 1001: nested more than 1000", "parentheses"},
		{strings.Repeat("NOT ", MaxDepth+1) + "a", "line 1, column 4001: nested more than 1000", "parentheses"},
		{"a" + strings.Repeat("=a", MaxDepth+1), "line 1, column 2003: nested more than 1000", "parentheses"},
		{strings.Repeat("a", MaxLength+1), "the filter is 65537 bytes long", "the limit is 65536"},
	} {
		_, err := Compile(tc.filter)
		if err == nil || !strings.HasPrefix(err.Error(), tc.begins) || !strings.HasSuffix(err.Error(), tc.ends) {
			t.Errorf("%.40q: got %v, want %s ... %s", tc.filter, err, tc.begins, tc.ends)
		}
	}
}
