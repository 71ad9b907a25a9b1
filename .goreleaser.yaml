# To build every archive without publishing: goreleaser release --snapshot --clean
version: 2
project_name: apogee
# Git ignores target/. Output anywhere else would have Go mark the version +dirty.
dist: target/release

before:
  hooks:
    - deploy/write-notices target/THIRD-PARTY-NOTICES

builds:
  - main: ./cmd/apogee
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    # The version and the commit come from git, by -buildvcs.
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - name_template: "{{ .ProjectName }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - src: LICENSE
      - src: README.md
      - src: CHANGELOG.md
      - src: deploy/systemd/apogee.service
      - src: deploy/systemd/apogee.env
      - src: target/THIRD-PARTY-NOTICES
        dst: THIRD-PARTY-NOTICES

checksum:
  name_template: checksums.txt

# CHANGELOG.md is written for users, and the commits are not.
changelog:
  disable: true

release:
  github: {owner: apogee, name: apogee}
  draft: true
