package admin

import (
	"encoding/json"

	"github.com/apogee/apogee/internal/refusal"
)

// A Call is something that an operator asks of one broker group, from its own node or any other.
// Questions and answers are also the HTTP API's JSON.
type Call[Question, Answer any] struct {
	Name string
	Run  func(*Service, Question) (Answer, error)
}

// The calls.
var (
	GetSummary  = define("summary", (*Service).summary)
	ListTopics  = define("topics", (*Service).listTopics)
	GetTopic    = define("topic", (*Service).topic)
	CheckTopic  = define("checkTopic", (*Service).checkTopic)
	ChangeTopic = define("changeTopic", (*Service).changeTopic)
	RemoveTopic = define("removeTopic", func(s *Service, name string) (bool, error) {
		defer s.Published()
		return s.Topics.Find(name) != nil, s.DeleteTopic(name)
	})
	ListGroups   = define("groups", (*Service).listGroups)
	GetGroup     = define("group", (*Service).group)
	ChangeGroup  = define("changeGroup", (*Service).changeGroup)
	RemoveGroup  = define("removeGroup", (*Service).removeGroup)
	ExplainGroup = define("explain", (*Service).explain)
	MoveGroup    = define("move", (*Service).move)
	Browse       = define("browse", (*Service).browse)
	GetMessage   = define("message", (*Service).message)
	Trace        = define("trace", (*Service).trace)
	FollowUp     = define("followUp", (*Service).followUp)
	Redrive      = define("redrive", (*Service).redrive)
	CancelTimer  = define("cancelTimer", (*Service).cancelTimer)
	Settle       = define("settle", (*Service).settle)
)

var served = map[string]func(*Service, []byte) (any, error){}

func define[Question, Answer any](name string, run func(*Service, Question) (Answer, error)) Call[Question, Answer] {
	served[name] = func(s *Service, text []byte) (any, error) {
		var q Question
		if err := json.Unmarshal(text, &q); err != nil {
			return nil, refusal.Invalid.Errorf("the question for %s is malformed: %v", name, err)
		}
		return run(s, q)
	}
	return Call[Question, Answer]{name, run}
}

// An Envelope carries an answer, or a refusal with its kind, between nodes.
type Envelope[Answer any] struct {
	Answer  Answer         `json:"answer"`
	Refusal *refusal.Error `json:"refusal,omitempty"`
}

// Serve answers another node's call with an Envelope.
func (s *Service) Serve(name string, question []byte) ([]byte, error) {
	run := served[name]
	if run == nil {
		return nil, refusal.Unsupported.Errorf("this broker has no call %.40q; run the same release on every node", name)
	}
	answer, err := run(s, question)
	if err != nil {
		return json.Marshal(Envelope[any]{Refusal: &refusal.Error{Kind: refusal.KindOf(err), Text: err.Error()}})
	}
	return json.Marshal(Envelope[any]{Answer: answer})
}
