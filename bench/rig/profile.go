//go:build linux

package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
)

// Profile has each of Apogee's brokers profile its CPU for some seconds, into files whose names begin with prefix.
func (s *Server) Profile(ctx context.Context, seconds int, prefix string) error {
	var wg sync.WaitGroup
	failures := make([]error, len(s.brokersHTTP))
	for nth, address := range s.brokersHTTP {
		wg.Go(func() { failures[nth] = s.profile(ctx, address, seconds, fmt.Sprintf("%s.%c.pprof", prefix, 'a'+nth)) })
	}
	wg.Wait()
	return errors.Join(failures...)
}

func (s *Server) profile(ctx context.Context, address string, seconds int, path string) error {
	scheme := "http"
	if s.Access.TLS != nil {
		scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s://%s/debug/pprof/profile?seconds=%d", scheme, address, seconds), nil)
	if err != nil {
		return err
	}
	if admin := s.Access.Admin; admin.AccessKey != "" {
		request.SetBasicAuth(admin.AccessKey, admin.SecretKey)
	}
	reply, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: s.Access.TLS, DisableKeepAlives: true}}).Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	} else if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s refused a profile with %s: %.200s", address, reply.Status, body)
	}
	return os.WriteFile(path, body, 0o600)
}
