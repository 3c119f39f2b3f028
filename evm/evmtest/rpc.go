package evmtest

import (
	"bytes"
	"encoding/json"
	"net/http"
)

// request is one call or a batch. It has no calls if it could not be parsed.
type request struct {
	calls []Call
	ids   []json.RawMessage
	batch bool
}

func parseRequest(body []byte) request {
	messages := make([]struct {
		ID json.RawMessage
		Call
	}, 1)
	parsed := request{batch: bytes.HasPrefix(bytes.TrimSpace(body), []byte("["))}
	var err error
	if parsed.batch {
		err = json.Unmarshal(body, &messages)
	} else {
		err = json.Unmarshal(body, &messages[0])
	}
	if err != nil {
		return request{}
	}
	for _, message := range messages {
		parsed.calls = append(parsed.calls, message.Call)
		parsed.ids = append(parsed.ids, message.ID)
	}
	return parsed
}

// result is JSON in pieces, so that what was rendered beforehand is sent without a copy.
type result [][]byte

// answer is the outcome of one call.
type answer struct {
	result result
	err    *Error
}

func encoded(value any) answer {
	text, err := json.Marshal(value)
	if err != nil {
		return failed(-32603, err.Error())
	}
	return answer{result: result{text}}
}

func failed(code int, message string) answer {
	return answer{err: &Error{Code: code, Message: message}}
}

// response is the body and status that answer a request.
type response struct {
	parts  result
	status int
}

func single(id json.RawMessage, answer answer) *response {
	r := &response{status: http.StatusOK}
	r.add("", id, answer)
	return r
}

func (r *response) add(separator string, id json.RawMessage, answer answer) {
	if id == nil {
		id = json.RawMessage("null")
	}
	field, value := "result", answer.result
	if answer.err != nil {
		field, value = "error", encoded(answer.err).result
		r.status = max(r.status, answer.err.Status)
	}
	r.parts = append(r.parts, []byte(separator+`{"jsonrpc":"2.0","id":`+string(id)+`,"`+field+`":`))
	r.parts = append(append(r.parts, value...), []byte("}"))
}

func (r *response) size() int {
	size := 0
	for _, part := range r.parts {
		size += len(part)
	}
	return size
}

func (n *Node) respond(request request) *response {
	config := n.config.Load()
	if refusal := n.refuse(config, request); refusal != nil {
		var id json.RawMessage
		if !request.batch && len(request.ids) == 1 {
			id = request.ids[0]
		}
		return single(id, answer{err: refusal})
	}

	answers := make([]answer, len(request.calls))
	order := make([]int, len(request.calls))
	var lag uint64
	for i, call := range request.calls {
		if i == 0 || config.SplitBatches {
			lag = n.pickLag()
		}
		answers[i], order[i] = n.answer(call, lag), i
	}
	if !request.batch {
		return single(request.ids[0], answers[0])
	}
	if config.Shuffle {
		n.shuffle(order)
	}
	r := &response{status: http.StatusOK}
	separator := "["
	for _, i := range order {
		r.add(separator, request.ids[i], answers[i])
		separator = ","
	}
	r.parts = append(r.parts, []byte("]"))
	return r
}

// refuse returns the error that turns the whole request away, if there is one.
func (n *Node) refuse(config *Config, request request) *Error {
	switch {
	case len(request.calls) == 0:
		return &Error{Code: -32600, Message: "invalid request"}
	case request.batch && config.NoBatches:
		return config.Batch.refusal(Error{Code: -32600, Message: "batch requests are not supported"}, 0, 0)
	case request.batch && config.Batch.exceededBy(uint64(len(request.calls))):
		return config.Batch.refusal(Error{Code: -32600, Message: "batch too large"}, 0, 0)
	case !n.withinRate(config.Rate, len(request.calls)):
		return config.Rate.refusal(Error{Code: -32016, Message: "over rate limit", Status: http.StatusTooManyRequests}, 0, 0)
	}
	return nil
}

func (n *Node) answer(call Call, lag uint64) answer {
	if hook := n.config.Load().Hook; hook != nil {
		switch reply := hook(call); {
		case reply == nil:
		case reply.Error != nil:
			return answer{err: reply.Error}
		default:
			return encoded(reply.Result)
		}
	}
	return n.backend(lag).answer(call)
}
