package remoting

import (
	"cmp"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

func (s *session) putGroup(c group.Config) error {
	caller := s.conn.Caller()
	if err := caller.LogRefusal("update a group", caller.OnGroup(putting(s.Groups.Find(c.Name) != nil), c.Name)); err != nil {
		return err
	}
	return s.Groups.Put(c)
}

func (s *session) updateGroup(request *wire.Command) error {
	var c group.Config
	if err := wire.UnmarshalBody(request.Body, &c); err != nil {
		return err
	}
	return s.done(request.Header, s.putGroup(c))
}

func (s *session) updateGroups(request *wire.Command) error {
	var body struct {
		Groups []group.Config `json:"groupConfigList"`
	}
	if err := wire.UnmarshalBody(request.Body, &body); err != nil {
		return err
	}
	return s.done(request.Header, applyEach(body.Groups, s.putGroup))
}

func (s *session) deleteGroup(request *wire.Command) error {
	params := request.Params()
	name := params.String("groupName")
	if params.Err != nil {
		return params.Err
	}
	// The field was renamed after 4.9.
	withOffsets := params.BoolOr("cleanOffset", false) || params.BoolOr("removeOffset", false)
	return s.done(request.Header, s.Admin.DeleteGroup(name, withOffsets))
}

func (s *session) groupConfig(request *wire.Command) error {
	params := request.Params()
	name := params.String("group")
	c := s.Groups.Find(name)
	if c == nil {
		return cmp.Or(params.Err, refusal.NoGroup.Errorf("group %.200q does not exist on this broker; it is created when it first consumes", name))
	}
	return s.answer(request, c, nil)
}

func (s *session) groupConfigs(request *wire.Command) error {
	var body struct {
		Version wire.DataVersion         `json:"dataVersion"`
		Groups  map[string]*group.Config `json:"subscriptionGroupTable"`
	}
	body.Groups = map[string]*group.Config{}
	for _, c := range s.Groups.All() {
		if s.conn.Caller().OnGroup(auth.List|auth.Get, c.Name) == nil {
			body.Groups[c.Name] = c
		}
	}
	return s.answer(request, body, nil)
}

func (s *session) topicsOfGroup(request *wire.Command) error {
	params := request.Params()
	topics := s.Admin.TopicsOfGroup(params.String("group"))
	return s.answer(request, wire.TopicList{Topics: topics}, params.Err)
}
