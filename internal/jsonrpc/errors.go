package jsonrpc

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/valyala/fastjson"
)

var (
	// ErrUnavailable wraps the last of a run of passing faults.
	ErrUnavailable = errors.New("unavailable")

	// ErrTimeout is a request that made no progress for too long.
	ErrTimeout = errors.New("the request timed out")

	// ErrTooLarge is a reply over [Options.MaxBytes].
	ErrTooLarge = errors.New("the reply is too large")

	errUnanswered = errors.New("the reply has no answer to the call")
)

// CodeNoMethod is the [Error.Code] for a method that the server does not have.
const CodeNoMethod = -32601

// CodeOf returns the code of the [*Error] that err wraps, or 0.
func CodeOf(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return 0
}

// Error is a server's refusal: a JSON-RPC error under any HTTP status, or a page that is no JSON-RPC.
type Error struct {
	// Status is the HTTP status, and Code the JSON-RPC code or 0.
	Status, Code int
	// Message and Data are redacted. Data is the string itself, or else its JSON.
	Message, Data string

	text       func() string // A function, so that no formatting verb prints it.
	page       bool
	retryAfter time.Duration
}

// Text returns the message and the data in lower case, for matching. It is not redacted, so it
// must never be shown.
func (e *Error) Text() string {
	if e.text == nil {
		return strings.ToLower(e.Message + " " + e.Data)
	}
	return e.text()
}

func (e *Error) Error() string {
	text := printable(strings.TrimSpace(e.Message + " " + e.Data))
	if e.Code != 0 {
		text += fmt.Sprintf(" (code %d)", e.Code)
	}
	if e.Status != 0 && e.Status != http.StatusOK {
		text += fmt.Sprintf(" (HTTP %d %s)", e.Status, http.StatusText(e.Status))
	}
	switch {
	case e.unauthorized():
		text += ": check the API key or the credentials"
	case e.Status/100 == 3:
		text += ": a redirect is not followed to another server, so configure its target"
	case e.page && e.Status == http.StatusNotFound:
		text += ": check the URL's path"
	}
	return text
}

// maxErrorText bounds what is kept of an error's message and of its data.
const maxErrorText = 64 << 10

// newError reads an error object, or the bare string that some servers send in its place.
func (e *Endpoint) newError(v *fastjson.Value, r response) *Error {
	message, data := plain(v), ""
	if v.Type() == fastjson.TypeObject {
		message, data = plain(v.Get("message")), plain(v.Get("data"))
	}
	text := strings.ToLower(message + " " + data)
	return &Error{
		Status: r.status, Code: v.GetInt("code"), retryAfter: r.retryAfter,
		Message: e.redactor.Text(message), Data: e.redactor.Text(data), text: func() string { return text },
	}
}

// pageError describes a reply that is no JSON-RPC. Plain text is matched, and HTML is not. Neither
// is shown, as it may quote the request in any encoding.
func pageError(body []byte, r response) *Error {
	var text string
	if r.status != http.StatusOK && !bytes.HasPrefix(bytes.TrimSpace(body), []byte("<")) {
		text = strings.ToLower(string(body[:min(len(body), 1<<10)]))
	}
	return &Error{
		Status: r.status, Message: "the reply is not valid JSON-RPC", page: true, retryAfter: r.retryAfter,
		text: func() string { return text },
	}
}

func plain(v *fastjson.Value) string {
	var text []byte
	switch {
	case v == nil || v.Type() == fastjson.TypeNull:
	case v.Type() == fastjson.TypeString:
		text = v.GetStringBytes()
	default:
		text = v.MarshalTo(nil)
	}
	return string(text[:min(len(text), maxErrorText)])
}

// printable makes redacted text fit for one line of a log.
func printable(text string) string {
	const limit = 400
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// Codes do not classify errors: one provider uses -32005 both for a rate and for a result count.
var (
	rateText = regexp.MustCompile(`rate.?limit|too many requests|request limit reached|credits limited|compute units|` +
		`over capacity|capacity limit|reached the free tier|request count exceeded|try again in \d|requests per second`)
	delayText = regexp.MustCompile(`try again in (\d+(?:\.\d+)?) ?(ms|s|m)|"backoff_seconds": ?(\d+(?:\.\d+)?)`)
	batchText = regexp.MustCompile(`batch limit (\d+)|maximum (\d+) calls|batch of more than (\d+)|batch size[a-z ]* (\d+)`)
	spentText = regexp.MustCompile(`response too large|request timed out`)
)

// RateLimited reports whether the server asks for fewer requests, or says that a quota is spent.
func (e *Error) RateLimited() bool {
	if e.reverted() {
		return false
	}
	return e.Status == http.StatusTooManyRequests || e.Status == http.StatusPaymentRequired ||
		e.Code == http.StatusTooManyRequests || e.Code == 1008 || e.Code == -32055 || rateText.MatchString(e.Text())
}

// reverted reports whether the text is a contract's, and so says nothing about the server.
func (e *Error) reverted() bool {
	return e.Code == 3 || strings.HasPrefix(e.Text(), "execution reverted") || strings.HasPrefix(e.Text(), "vm execution error")
}

func (e *Error) unauthorized() bool {
	return e.Status == http.StatusUnauthorized || e.Status == http.StatusForbidden
}

// gateway reports whether the error is about reaching the node and not about the call.
func (e *Error) gateway() bool {
	return e.page || (e.Status >= http.StatusBadGateway && e.Status <= http.StatusGatewayTimeout)
}

// delay returns how long the server asks us to wait, or 0.
func (e *Error) delay() time.Duration {
	var stated time.Duration
	if match := delayText.FindStringSubmatch(e.Text()); match != nil {
		if match[3] != "" {
			match[1], match[2] = match[3], "s"
		}
		stated, _ = time.ParseDuration(match[1] + match[2])
	}
	return min(max(e.retryAfter, stated), maxPause)
}

// batchLimit reports whether the error refuses a batch for its size, and the limit if it says.
func (e *Error) batchLimit() (limit uint64, refused bool) {
	text := e.Text()
	if e.reverted() {
		return 0, false
	}
	if match := batchText.FindStringSubmatch(text); match != nil {
		limit, _ = strconv.ParseUint(strings.Join(match[1:], ""), 10, 64)
	}
	if strings.Contains(text, "batch") && limit == 0 && (strings.Contains(text, "support") || strings.Contains(text, "disabled")) {
		limit = 1
	}
	return limit, strings.Contains(text, "batch") || strings.Contains(text, "content length too large")
}
