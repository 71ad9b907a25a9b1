//go:build linux

package manual

const (
	sendOrder   = "apogee produce orders -m 'order 1' --tag paid --key order-4711"
	readOrders  = "apogee consume orders --group billing --drain"
	setPassword = "export APOGEE_ADMIN_PASSWORD=a-password"
	// Those of the user shop outrank the admin's password.
	asShop = "env APOGEE_ACCESS_KEY=shop APOGEE_SECRET_KEY=shop-password "
)

var trials = []trial{
	{
		page: readme, headings: []string{"Quick start"},
		then: []string{sendOrder, "curl -fsS http://127.0.0.1:9875/"},
		want: []string{`Sent 1 to orders`, `<title>[^<]*Apogee`},
	}, {
		page: "docs/quick-start.md", headings: []string{"Start a server", "Send and consume", "Look inside"},
		want: []string{`orders - broker-a 4 1 `, `billing consumed`, `billing is keeping up`},
	}, {
		page: "docs/shell.md", headings: []string{"apogee produce", "apogee consume"},
		given: []string{serve, "seq 5000 | tee a.pdf >b.pdf"},
		then: []string{
			"apogee produce orders -m large --property amount=101", "apogee produce orders -m small --property amount=99",
			"apogee consume orders-copy --drain --tags paid --json", "grep -rh --include=orders.log 'order 1' .. | sed s/^/archived:/ || true",
		},
		want: []string{
			`Sent 1000 to numbers`, `Sent 2 to invoices`, `"topic":"orders-copy".*"amount":"250"`, `archived:order 1`,
			`\$ apogee consume orders( large)* small`, `--count 10( large)* order 1( large)* \$`,
		},
	}, {
		page: "docs/guides/plain.md", headings: []string{"Sending"},
		given: []string{serve},
		want:  []string{`orders - broker-a 8 `},
	}, {
		page: "docs/guides/order.md", headings: []string{"Adding queues"},
		given: []string{serve, sendOrder},
		want:  []string{`had 4 on broker-a, and now has 8 on broker-a. Each key keeps its order`},
	}, {
		page: "docs/guides/delay.md", headings: []string{"Levels", "From the shell"},
		then: []string{"apogee timer list --json | wc -l | sed s/^/pending:/"},
		want: []string{`reminders - order-1 cancel the unpaid order`, `pending:0`},
	}, {
		page: "docs/guides/transactions.md", headings: []string{"Settling one by hand"},
		given: []string{serve, "apogee produce payments -m slow --transaction unknown"},
		then:  []string{"apogee consume payments --drain | sed s/^/received:/"},
		want:  []string{`payments apogee-produce`, `received:slow`},
	}, {
		page: "docs/guides/request-reply.md", headings: []string{"From the shell"},
		given: []string{serve},
		want:  []string{`^right here .*anyone there\?`},
	}, {
		page: "docs/guides/retries.md", headings: []string{"Dead letters"},
		given: []string{serve, sendOrder, failOrder},
		then:  []string{readOrders},
		want:  []string{`broker-a/\d+ .* order-4711`, `Sent 1 to orders. order 1 order 1$`},
	}, {
		page: "docs/guides/lookup.md", headings: []string{"Looking messages up"},
		given: []string{serve, "apogee produce parcels -m books --key parcel-7", "apogee produce parcels -m flowers --tag express"},
		want:  []string{`BODY broker-a/\d+ \S+ \d 0 - parcel-7 books REF`, `BODY broker-a/\d+ \S+ \d \d express - flowers .*Tag express`},
	}, {
		page: "docs/guides/reset.md", headings: []string{"Resetting a group"},
		given: []string{serve, "seq 3 | apogee produce events", "apogee consume events --group readers --drain", "seq 2 | apogee produce events"},
		want:  []string{`would get 3 messages again, and skip 0`, `gets 0 messages again, and skips 2`},
	}, {
		page: "docs/guides/sdk.md", headings: []string{"Topics and types", "Leases, retries and dead letters", "Priority", "The classic client's POP mode"},
		given: []string{serve},
		want:  []string{`orders FIFO `, `billing .* false false 3 `, `workers .* priority.factor=80`, `set consume mode to \S+ success`},
	}, {
		page: "docs/configuration.md", headings: []string{"Variables and the config file"},
		then: []string{"apogee topic create orders"},
		want: []string{`168h`},
	}, {
		page: "docs/retention.md", headings: []string{"Settings"},
		given: []string{serve, sendOrder},
		want:  []string{`168h`, `reserve.size=10GiB`},
	}, {
		page: "docs/operating.md", headings: []string{"Where is my message?", "Why is this group stuck?"},
		given: []string{serve, sendOrder, readOrders, "apogee group update billing --paused"},
		want:  []string{`billing consumed`, `paused`},
	}, {
		page: "docs/operating.md", headings: []string{"The HTTP API"},
		given: []string{serve, "apogee produce orders -m earlier", readOrders, "echo a-new-order >order.json"},
		then:  []string{"apogee timer list", "apogee group list"},
		want:  []string{`"queues":8`, `"keys":\["order-4711"\]`, `"from":1,"to":0`, `orders paid order-4711 a-new-order`, `billing 0 1 0 `},
	}, {
		page: "docs/monitoring.md", headings: []string{"Profiles"},
		given: []string{serve},
		then:  []string{"gzip -dc <cpu.pprof | grep -ao nanoseconds"},
		want:  []string{`nanoseconds`},
	}, {
		page: "docs/mqadmin.md", headings: []string{"mqadmin and the RocketMQ dashboard"},
		given: []string{serve, sendOrder, readOrders, sendOrder},
		want:  []string{`Diff Total: 1`},
	}, {
		page: "docs/recovery.md", headings: []string{"Check"},
		given: []string{serve, sendOrder, stop},
		want:  []string{`apogee-data is sound: 1 message`},
	}, {
		page: "docs/recovery.md", headings: []string{"Repair"},
		given: []string{serve, sendOrder, stop, "truncate -s 9 apogee-data/identity"},
		then:  []string{serve, readOrders},
		want:  []string{`identity`, `order 1$`},
	}, {
		page: "docs/recovery.md", headings: []string{"Backup"},
		given: []string{serve, sendOrder},
		then:  []string{readOrders},
		want:  []string{`monday is sound: 1 message`, `order 1$`},
	}, {
		page: "docs/security.md", headings: []string{"Closing a server"},
		then: []string{
			"echo shop-password | apogee user update shop --password-stdin", asShop + sendOrder, asShop + readOrders,
			refused + asShop + "apogee produce payments -m stolen",
		},
		want: []string{`Sent 1 to orders. order 1`, `user shop .* may not .*Topic:payments`},
	}, {
		page: "docs/security.md", headings: []string{"Importing plain_acl.yml"},
		given: []string{setPassword, serve, "mkdir conf", `echo 'accounts: [{accessKey: warehouse, secretKey: "12345678", topicPerms: [orders=SUB]}]' >conf/plain_acl.yml`},
		then:  []string{refused + "apogee user show warehouse"},
		want:  []string{`warehouse.*apogee: .*warehouse`},
	}, {
		page: "docs/security.md", headings: []string{"TLS"},
		given: []string{
			setPassword,
			"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout broker.key -out broker.pem -subj /CN=broker -addext subjectAltName=IP:127.0.0.1",
			"cp broker.pem ca.pem",
		},
		then: []string{refused + "apogee topic list"},
		want: []string{`master ok .*--tls`},
	}, {
		page: "docs/security.md", headings: []string{"Quotas"},
		given: []string{setPassword, serve, "apogee user create shop", sendOrder},
		want:  []string{`shop .*5000`, `send.rate=20000`},
	},
}
