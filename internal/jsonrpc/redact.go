package jsonrpc

import (
	"cmp"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// A Redactor takes an endpoint's URL and headers out of text that a server or a library wrote.
type Redactor struct {
	secrets *regexp.Regexp
}

// longSecret is the length from which a secret is found even inside a longer word.
const longSecret = 8

var (
	word   = regexp.MustCompile(`^\w+$`)
	pieces = regexp.MustCompile(`\w{6,}`)
	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

// NewRedactor treats every part of the URL as a secret, the host included, and every header value.
func NewRedactor(u *url.URL, header http.Header) Redactor {
	parts := []string{u.Host, u.Hostname(), u.Fragment}
	for label := range strings.SplitSeq(u.Hostname(), ".") {
		if len(label) >= longSecret {
			parts = append(parts, label)
		}
	}
	parts = append(parts, strings.Split(u.Path+"/"+u.EscapedPath(), "/")...)
	for _, part := range strings.FieldsFunc(u.RawQuery, func(r rune) bool { return r == '&' || r == '=' || r == ';' }) {
		plain, _ := url.QueryUnescape(part)
		parts = append(parts, part, plain)
	}
	if u.User != nil {
		password, _ := u.User.Password()
		basic := base64.RawStdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))
		parts = append(parts, u.User.String(), u.User.Username(), password, basic)
	}
	for _, values := range header {
		for _, value := range values {
			parts = append(parts, strings.Fields(value)...)
		}
	}

	// A server may echo a key in pieces, or only its start.
	for _, part := range parts {
		parts = append(parts, pieces.FindAllString(part, -1)...)
	}

	patterns := []string{`\b(?:https?|wss?):\\?/\\?/[^\s"']+`}
	slices.SortFunc(parts, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, part := range parts {
		for _, form := range []string{part, url.QueryEscape(part), strings.ReplaceAll(part, "/", `\/`)} {
			pattern := regexp.QuoteMeta(strings.ToValidUTF8(form, "\uFFFD"))
			if len(form) < longSecret && word.MatchString(form) {
				pattern = `\b` + pattern + `\b`
			} else if len(form) >= 2*longSecret && word.MatchString(form) {
				pattern = form[:longSecret] + `\w*`
			}
			if form != "" && !slices.Contains(patterns, pattern) {
				patterns = append(patterns, pattern)
			}
		}
	}
	return Redactor{regexp.MustCompile("(?i)" + strings.Join(patterns, "|"))}
}

// Text returns text without the secrets, and without any URL.
func (r Redactor) Text(text string) string { return r.secrets.ReplaceAllLiteralString(text, "***") }

// Transport returns the cause of a failed connection or request. It wraps nothing, because the
// errors of net and net/http keep the address in their fields.
func (r Redactor) Transport(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return dialError("cannot resolve the host: " + r.Text(lookup.Err))
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return dialError("cannot connect: " + r.Text(op.Err.Error()))
	}
	// What the libraries put in quotes is a scrap of the server's reply.
	return errors.New(printable(r.Text(quoted.ReplaceAllLiteralString(err.Error(), "***"))))
}

// dialError is a failure that has nothing to do with what was asked.
type dialError string

func (e dialError) Error() string { return string(e) }

// redactedError is an error whose text may have quoted a reply.
type redactedError struct {
	text  string
	cause error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.cause }
