package nameserver

import "github.com/apogee/apogee/internal/wire"

// These settings are bounded and kept in memory only; see namesrv.KV.

func (s *session) putKV(request *wire.Command) error {
	p := request.Params()
	namespace, key := p.String("namespace"), p.String("key")
	if p.Err != nil {
		return p.Err
	}
	if err := s.registry.KV.Put(namespace, key, string(request.Field("value"))); err != nil {
		return err
	}
	s.success(request).Send()
	return nil
}

func (s *session) getKV(request *wire.Command) error {
	p := request.Params()
	namespace, key := p.String("namespace"), p.String("key")
	if p.Err != nil {
		return p.Err
	}
	value, err := s.registry.KV.Get(namespace, key)
	if err != nil {
		return err
	}
	reply := s.success(request)
	reply.String("value", value)
	reply.Send()
	return nil
}

func (s *session) deleteKV(request *wire.Command) error {
	p := request.Params()
	namespace, key := p.String("namespace"), p.String("key")
	if p.Err != nil {
		return p.Err
	}
	s.registry.KV.Delete(namespace, key)
	s.success(request).Send()
	return nil
}

func (s *session) listKV(request *wire.Command) error {
	p := request.Params()
	namespace := p.String("namespace")
	if p.Err != nil {
		return p.Err
	}
	table, err := s.registry.KV.List(namespace)
	if err != nil {
		return err
	}
	s.success(request).SendJSON(wire.KVTable{Table: table})
	return nil
}
