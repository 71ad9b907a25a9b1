components:
  schemas:
    Absence:
      additionalProperties: false
      properties:
        broker:
          type: string
        error:
          type: string
      required:
        - broker
        - error
      type: object
    Account:
      additionalProperties: false
      properties:
        disabled:
          type: boolean
        entries:
          items:
            $ref: "#/components/schemas/Entry"
          type:
            - array
            - "null"
        name:
          type: string
        sendRate:
          description: Its quota of messages a second, on each node
          format: int64
          type: integer
        super:
          description: It may do anything, and manage users
          type: boolean
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      required:
        - name
      type: object
    Backlog:
      additionalProperties: false
      properties:
        group:
          type: string
        lag:
          description: In messages, with any that its filter will pass over
          format: int64
          type: integer
        oldest:
          description: When the first of those was stored
          format: date-time
          type: string
        topic:
          type: string
      required:
        - group
        - topic
        - lag
      type: object
    Change:
      additionalProperties: false
      properties:
        clear:
          description: First remove every entry
          type: boolean
        disabled:
          type: boolean
        password:
          description: Of 7 to 256 bytes. A new user needs one
          type: string
          writeOnly: true
        put:
          description: Each replaces any for the same resource
          items:
            $ref: "#/components/schemas/Entry"
          type:
            - array
            - "null"
        remove:
          items:
            $ref: "#/components/schemas/Target"
          type:
            - array
            - "null"
        sendRate:
          description: 0 for no quota
          format: int64
          minimum: 0
          type: integer
        super:
          type: boolean
      type: object
    Client:
      additionalProperties: false
      properties:
        address:
          type: string
        broadcast:
          type: boolean
        id:
          type: string
        language:
          type: string
        style:
          enum:
            - push
            - pull
            - pop
          type: string
        subscriptions:
          additionalProperties:
            type: string
          description: The filter on each topic
          type: object
      required:
        - id
        - address
        - language
        - style
        - subscriptions
      type: object
    CopyStatus:
      additionalProperties: false
      properties:
        address:
          type: string
        brokerId:
          format: int64
          type: integer
        epoch:
          format: int64
          minimum: 0
          type: integer
        home:
          type: boolean
        lagEntries:
          format: int64
          minimum: 0
          type: integer
        lastEntry:
          format: int64
          minimum: 0
          type: integer
        node:
          type: string
        problem:
          type: string
        role:
          type: string
        state:
          type: string
        term:
          format: int64
          minimum: 0
          type: integer
      required:
        - node
        - address
        - brokerId
        - role
        - state
        - epoch
        - term
        - lastEntry
        - lagEntries
      type: object
    Entry:
      additionalProperties: false
      properties:
        actions:
          description: Of Pub, Sub, Create, Update, Delete, Get, List and All
          items:
            type: string
          type:
            - array
            - "null"
        default:
          description: It applies only if no other entry does
          type: boolean
        deny:
          type: boolean
        resource:
          description: "Topic:, Group: or Cluster: and then a name, a prefix* or *; or a bare *"
          examples:
            - Topic:orders-*
          type: string
        sourceIps:
          description: It applies only to clients at these IPs or CIDR ranges
          items:
            type: string
          type:
            - array
            - "null"
      required:
        - resource
        - actions
      type: object
    ErrorDetail:
      additionalProperties: false
      properties:
        location:
          description: Where the error occurred, e.g. 'body.items[3].tags' or 'path.thing-id'
          type: string
        message:
          description: Error message text
          type: string
        value:
          description: The value at the given location
      type: object
    ErrorModel:
      additionalProperties: false
      properties:
        detail:
          description: A human-readable explanation specific to this occurrence of the problem.
          examples:
            - Property foo is required but is missing.
          type: string
        errors:
          description: Optional list of individual error details
          items:
            $ref: "#/components/schemas/ErrorDetail"
          type:
            - array
            - "null"
        instance:
          description: A URI reference that identifies the specific occurrence of the problem.
          examples:
            - https://example.com/error-log/abc123
          format: uri
          type: string
        status:
          description: HTTP status code
          examples:
            - 400
          format: int64
          type: integer
        title:
          description: A short, human-readable summary of the problem type. This value should not change between occurrences of the error.
          examples:
            - Bad Request
          type: string
        type:
          default: about:blank
          description: A URI reference to human-readable documentation for the error.
          examples:
            - https://example.com/errors/example
          format: uri
          type: string
      type: object
    Event:
      additionalProperties: false
      properties:
        at:
          format: date-time
          type: string
        attempt:
          description: Of a retry, the one that it brings; of a dead letter, the last
          format: int64
          type: integer
        group:
          type: string
        what:
          enum:
            - sent
            - stored
            - held-for-timer
            - held-for-transaction
            - due
            - committed
            - fired
            - retry-planned
            - retried
            - dead-lettered
            - redriven
          type: string
      required:
        - what
        - at
      type: object
    Explanation:
      additionalProperties: false
      properties:
        findings:
          description: None if it is keeping up
          items:
            $ref: "#/components/schemas/Finding"
          type:
            - array
            - "null"
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      required:
        - findings
      type: object
    Fate:
      additionalProperties: false
      properties:
        attempt:
          description: The one under way, or else the next; of a dead letter, the last
          format: int64
          type: integer
        client:
          type: string
        group:
          type: string
        state:
          description: Consumed means that the group's offset is past it and its latest filter wants it, so a reset past it reads the same. Passed means that the filter is not known
          enum:
            - waiting
            - filtered-out
            - in-flight
            - retrying
            - dead-letter
            - consumed
            - passed
          type: string
        until:
          description: When its lease ends or its retry is due
          format: date-time
          type: string
      required:
        - group
        - state
      type: object
    Finding:
      additionalProperties: false
      properties:
        attempt:
          format: int64
          type: integer
        brokers:
          description: On which it was found
          items:
            type: string
          type:
            - array
            - "null"
        cause:
          enum:
            - paused
            - no-member
            - duplicate-client-id
            - subscription-conflict
            - bad-filter
            - not-subscribed
            - topic-not-readable
            - held-after-growth
            - lock-held
            - queue-not-read
            - message-unfinished
            - message-failing
            - behind
          type: string
        client:
          description: That has the message or the lock
          type: string
        clients:
          items:
            $ref: "#/components/schemas/Client"
          type:
            - array
            - "null"
        detail:
          description: Why a filter cannot be used
          type: string
        message:
          $ref: "#/components/schemas/Message"
          description: The first that the group wants and has not finished
        place:
          $ref: "#/components/schemas/Place"
        since:
          description: Of a client that pulls, to within the time between its commits
          format: date-time
          type: string
        text:
          description: All of it in a sentence or two, with the cure
          type: string
        topic:
          type: string
        until:
          description: When the lease or the lock lapses
          format: date-time
          type: string
      required:
        - cause
        - text
      type: object
    Group:
      additionalProperties: false
      properties:
        clients:
          items:
            $ref: "#/components/schemas/Client"
          type:
            - array
            - "null"
        deadLetters:
          description: That are kept, also those that have been redriven
          format: int64
          type: integer
        lag:
          description: Messages that it has yet to commit
          format: int64
          type: integer
        members:
          format: int64
          type: integer
        name:
          type: string
        oldest:
          description: When the first of those was stored
          format: date-time
          type: string
        queues:
          description: Up to 1,000 on each broker group, of the topics that lag most
          items:
            $ref: "#/components/schemas/Place"
          type:
            - array
            - "null"
        rateOut:
          description: Messages a second, over the last minute
          format: double
          type: number
        settings:
          $ref: "#/components/schemas/GroupSettings"
        topics:
          description: That it has read, but for its retries
          format: int64
          type: integer
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      required:
        - settings
        - clients
        - queues
        - name
        - members
        - topics
        - lag
        - rateOut
        - deadLetters
      type: object
    GroupChange:
      additionalProperties: false
      properties:
        attributes:
          additionalProperties:
            type: string
          description: An empty value removes one
          type: object
        fifo:
          type: boolean
        maxAttempts:
          format: int64
          minimum: 1
          type: integer
        paused:
          type: boolean
      type: object
    GroupRow:
      additionalProperties: false
      properties:
        deadLetters:
          description: That are kept, also those that have been redriven
          format: int64
          type: integer
        lag:
          description: Messages that it has yet to commit
          format: int64
          type: integer
        members:
          format: int64
          type: integer
        name:
          type: string
        oldest:
          description: When the first of those was stored
          format: date-time
          type: string
        rateOut:
          description: Messages a second, over the last minute
          format: double
          type: number
        topics:
          description: That it has read, but for its retries
          format: int64
          type: integer
      required:
        - name
        - members
        - topics
        - lag
        - rateOut
        - deadLetters
      type: object
    GroupSettings:
      additionalProperties: false
      properties:
        attributes:
          additionalProperties:
            type: string
          type: object
        fifo:
          description: For RocketMQ 5's SDKs
          type: boolean
        maxAttempts:
          description: Classic clients say their own
          format: int64
          type: integer
        paused:
          type: boolean
      required:
        - paused
        - fifo
        - maxAttempts
      type: object
    GroupStatus:
      additionalProperties: false
      properties:
        copies:
          items:
            $ref: "#/components/schemas/CopyStatus"
          type:
            - array
            - "null"
        name:
          type: string
      required:
        - name
        - copies
      type: object
    Groups:
      additionalProperties: false
      properties:
        groups:
          items:
            $ref: "#/components/schemas/GroupRow"
          type:
            - array
            - "null"
        next:
          description: If there are more, the value of after for the next page
          type: string
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      required:
        - groups
      type: object
    Message:
      additionalProperties: false
      properties:
        attempts:
          description: Deliveries that failed before this copy was made
          format: int64
          type: integer
        body:
          description: If it is UTF-8
          type: string
        bodyBase64:
          contentEncoding: base64
          description: Otherwise
          type: string
        broker:
          type: string
        checks:
          description: How often its producers have been asked
          format: int64
          type: integer
        due:
          description: Of a timer or a retry
          format: date-time
          type: string
        id:
          type: string
        keys:
          items:
            type: string
          type:
            - array
            - "null"
        logOffset:
          format: int64
          type: integer
        offset:
          description: In its queue, or -1 while it waits for a timer or a transaction
          format: int64
          type: integer
        onlyFor:
          description: The one group that gets this copy
          type: string
        orderKey:
          type: string
        originTopic:
          description: Of a retry or a dead letter
          type: string
        producerGroup:
          description: Of a transaction
          type: string
        properties:
          additionalProperties:
            type: string
          description: The producer's own
          type: object
        queue:
          format: int64
          type: integer
        redrivenAt:
          description: Of a dead letter
          format: date-time
          type: string
        sentAt:
          format: date-time
          type: string
        sentFrom:
          type: string
        size:
          description: Of the whole body, decompressed. Lists show its first 1,024 bytes
          format: int64
          type: integer
        storedAt:
          format: date-time
          type: string
        tag:
          type: string
        topic:
          type: string
      required:
        - id
        - topic
        - queue
        - offset
        - size
        - storedAt
        - broker
        - logOffset
      type: object
    Messages:
      additionalProperties: false
      properties:
        cursor:
          description: For the next page, or for what arrives later
          type: string
        messages:
          description: By when they were stored; timers, by when they are due
          items:
            $ref: "#/components/schemas/Message"
          type:
            - array
            - "null"
        more:
          description: The next page need not wait for new messages
          type: boolean
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      required:
        - messages
        - cursor
        - more
      type: object
    Moved:
      additionalProperties: false
      properties:
        broker:
          type: string
        from:
          format: int64
          type: integer
        queue:
          format: int64
          type: integer
        to:
          description: Below from, messages come again; above it, they are skipped
          format: int64
          type: integer
      required:
        - broker
        - queue
        - from
        - to
      type: object
    Overview:
      additionalProperties: false
      properties:
        brokers:
          items:
            $ref: "#/components/schemas/Summary"
          type:
            - array
            - "null"
        laggards:
          description: Those furthest behind, over the whole cluster
          items:
            $ref: "#/components/schemas/Backlog"
          type:
            - array
            - "null"
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      required:
        - brokers
        - laggards
      type: object
    Place:
      additionalProperties: false
      properties:
        broker:
          type: string
        client:
          description: That reads the queue
          type: string
        committed:
          description: The first offset that is not done
          format: int64
          type: integer
        end:
          format: int64
          type: integer
        lag:
          format: int64
          type: integer
        oldest:
          description: When the message at the committed offset was stored
          format: date-time
          type: string
        queue:
          format: int64
          type: integer
        taken:
          description: The first offset that no member has been given
          format: int64
          type: integer
        topic:
          type: string
      required:
        - topic
        - broker
        - queue
        - committed
        - taken
        - end
        - lag
      type: object
    QueueRow:
      additionalProperties: false
      properties:
        broker:
          type: string
        end:
          description: The offset that its next will have
          format: int64
          type: integer
        first:
          description: The offset of its oldest message
          format: int64
          type: integer
        lastStored:
          format: date-time
          type: string
        queue:
          format: int64
          type: integer
      required:
        - broker
        - queue
        - first
        - end
      type: object
    Reach:
      additionalProperties: false
      properties:
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      type: object
    Receipt:
      additionalProperties: false
      properties:
        broker:
          type: string
        id:
          type: string
        offset:
          format: int64
          type: integer
        offsetId:
          type: string
        recallHandle:
          type: string
        topic:
          type: string
      required:
        - id
        - offset
        - offsetId
        - topic
        - broker
      type: object
    Redrive:
      additionalProperties: false
      properties:
        again:
          description: Also those that have been redriven before
          type: boolean
        containing:
          description: Text in its body
          type: string
        dryRun:
          description: Change nothing
          type: boolean
        key:
          description: One of its keys, or its id
          type: string
        letters:
          description: An empty list redrives none
          items:
            $ref: "#/components/schemas/Ref"
          maxItems: 10000
          type:
            - array
            - "null"
        limit:
          description: Stop after so many
          format: int64
          minimum: 0
          type: integer
        origin:
          description: The topic that a dead letter came from
          type: string
        rate:
          description: Messages a second; 100 if left out
          format: int64
          maximum: 100000
          minimum: 0
          type: integer
        since:
          format: date-time
          type: string
        sql:
          examples:
            - amount > 100
          type: string
        tags:
          examples:
            - paid || shipped
          type: string
        until:
          format: date-time
          type: string
      type: object
    RedriveLine:
      additionalProperties: false
      properties:
        done:
          type: boolean
        error:
          description: Why it stopped early
          type: string
        letter:
          $ref: "#/components/schemas/Redriven"
      type: object
    Redriven:
      additionalProperties: false
      properties:
        broker:
          type: string
        error:
          type: string
        id:
          type: string
        logOffset:
          format: int64
          type: integer
        outcome:
          enum:
            - redriven
            - would-redrive
            - already-redriven
            - failed
          type: string
        topic:
          description: On which the group gets it again
          type: string
      required:
        - outcome
        - broker
        - logOffset
      type: object
    Ref:
      additionalProperties: false
      properties:
        broker:
          type: string
        logOffset:
          format: int64
          type: integer
      required:
        - broker
        - logOffset
      type: object
    Reset:
      additionalProperties: false
      properties:
        broker:
          description: Only on this broker group
          type: string
        dryRun:
          description: Change nothing
          type: boolean
        queue:
          description: Only in this queue
          format: int64
          minimum: 0
          type: integer
        to:
          description: first, last, a time in RFC 3339, an age such as 15m, or with queue an offset
          examples:
            - "2027-03-01T09:00:00Z"
          type: string
        topic:
          type: string
      required:
        - topic
        - to
      type: object
    ResetOutcome:
      additionalProperties: false
      properties:
        dryRun:
          type: boolean
        queues:
          items:
            $ref: "#/components/schemas/Moved"
          type:
            - array
            - "null"
        repeated:
          description: Messages that come again
          format: int64
          type: integer
        skipped:
          description: Messages that the group will not get
          format: int64
          type: integer
      required:
        - dryRun
        - repeated
        - skipped
        - queues
      type: object
    Stories:
      additionalProperties: false
      properties:
        stories:
          description: Of the latest 20 at most, the newest first
          items:
            $ref: "#/components/schemas/Story"
          type:
            - array
            - "null"
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      required:
        - stories
      type: object
    Story:
      additionalProperties: false
      properties:
        events:
          description: In order
          items:
            $ref: "#/components/schemas/Event"
          type:
            - array
            - "null"
        groups:
          description: That read its topic
          items:
            $ref: "#/components/schemas/Fate"
          type:
            - array
            - "null"
        message:
          $ref: "#/components/schemas/Message"
        state:
          description: Delivered means that it has reached its queue
          enum:
            - delivered
            - delayed
            - undecided
            - recalled
            - rolled-back
          type: string
      required:
        - message
        - state
        - events
        - groups
      type: object
    Summary:
      additionalProperties: false
      properties:
        broker:
          type: string
        clients:
          description: Connections that have said who they are
          format: int64
          type: integer
        diskFreeBytes:
          format: int64
          type: integer
        diskFull:
          description: Sends are being refused
          type: boolean
        diskUsedBytes:
          format: int64
          type: integer
        groups:
          format: int64
          type: integer
        lag:
          description: Messages that groups have yet to commit, added up
          format: int64
          type: integer
        laggards:
          description: Those furthest behind
          items:
            $ref: "#/components/schemas/Backlog"
          type:
            - array
            - "null"
        leadingSince:
          description: The counts of messages begin here
          format: date-time
          type: string
        messagesIn:
          format: int64
          type: integer
        messagesOut:
          format: int64
          type: integer
        rateIn:
          description: Messages a second, over the last minute
          format: double
          type: number
        rateOut:
          format: double
          type: number
        topics:
          description: With those of retries, dead letters and the system
          format: int64
          type: integer
        undecidedTransactions:
          format: int64
          type: integer
        version:
          type: string
      required:
        - broker
        - version
        - leadingSince
        - topics
        - groups
        - clients
        - messagesIn
        - messagesOut
        - rateIn
        - rateOut
        - lag
        - undecidedTransactions
        - diskUsedBytes
        - diskFreeBytes
        - diskFull
        - laggards
      type: object
    Target:
      additionalProperties: false
      properties:
        default:
          type: boolean
        resource:
          type: string
      required:
        - resource
      type: object
    Topic:
      additionalProperties: false
      properties:
        brokers:
          items:
            type: string
          type:
            - array
            - "null"
        groups:
          description: That have read it
          format: int64
          type: integer
        largestLag:
          format: int64
          type: integer
        messages:
          description: That are kept now
          format: int64
          type: integer
        name:
          type: string
        offsets:
          description: Of up to 1,000 queues on each broker group
          items:
            $ref: "#/components/schemas/QueueRow"
          type:
            - array
            - "null"
        queues:
          format: int64
          type: integer
        rateIn:
          description: Messages a second, over the last minute
          format: double
          type: number
        readers:
          items:
            $ref: "#/components/schemas/Backlog"
          type:
            - array
            - "null"
        settings:
          description: On each broker group
          items:
            $ref: "#/components/schemas/TopicSettings"
          type:
            - array
            - "null"
        type:
          description: Its message.type, if it has one
          type: string
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      required:
        - settings
        - offsets
        - readers
        - name
        - brokers
        - queues
        - messages
        - rateIn
        - groups
        - largestLag
      type: object
    TopicChange:
      additionalProperties: false
      properties:
        attributes:
          additionalProperties:
            type: string
          description: Such as message.type and reserve.time. An empty value removes one
          type: object
        force:
          description: Go ahead though it reorders keys, or strands messages in queues that are taken away
          type: boolean
        ordered:
          type: boolean
        queues:
          description: On each broker group; 4 for a new topic
          format: int64
          maximum: 8192
          minimum: 1
          type: integer
        readable:
          type: boolean
        writable:
          type: boolean
      type: object
    TopicRow:
      additionalProperties: false
      properties:
        brokers:
          items:
            type: string
          type:
            - array
            - "null"
        groups:
          description: That have read it
          format: int64
          type: integer
        largestLag:
          format: int64
          type: integer
        messages:
          description: That are kept now
          format: int64
          type: integer
        name:
          type: string
        queues:
          format: int64
          type: integer
        rateIn:
          description: Messages a second, over the last minute
          format: double
          type: number
        type:
          description: Its message.type, if it has one
          type: string
      required:
        - name
        - brokers
        - queues
        - messages
        - rateIn
        - groups
        - largestLag
      type: object
    TopicSettings:
      additionalProperties: false
      properties:
        attributes:
          additionalProperties:
            type: string
          type: object
        broker:
          type: string
        ordered:
          description: Its keys stay in their queues while a broker group is away
          type: boolean
        readQueues:
          format: int64
          type: integer
        readable:
          type: boolean
        retention:
          examples:
            - 72h0m0s
          type: string
        writable:
          type: boolean
        writeQueues:
          format: int64
          type: integer
      required:
        - broker
        - readQueues
        - writeQueues
        - readable
        - writable
        - ordered
        - retention
      type: object
    Topics:
      additionalProperties: false
      properties:
        next:
          description: If there are more, the value of after for the next page
          type: string
        topics:
          items:
            $ref: "#/components/schemas/TopicRow"
          type:
            - array
            - "null"
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
      required:
        - topics
      type: object
    User:
      additionalProperties: false
      properties:
        disabled:
          type: boolean
        entries:
          items:
            $ref: "#/components/schemas/Entry"
          type:
            - array
            - "null"
        name:
          type: string
        sendRate:
          description: Its quota of messages a second, on each node
          format: int64
          type: integer
        super:
          description: It may do anything, and manage users
          type: boolean
      required:
        - name
      type: object
    Users:
      additionalProperties: false
      properties:
        unreachable:
          description: Broker groups that did not answer, so what they have is missing
          items:
            $ref: "#/components/schemas/Absence"
          type:
            - array
            - "null"
        users:
          items:
            $ref: "#/components/schemas/User"
          type:
            - array
            - "null"
      required:
        - users
      type: object
  securitySchemes:
    password:
      scheme: basic
      type: http
info:
  description: Any node answers for the whole cluster. A failure is an RFC 9457 problem whose detail names the cause and the cure.
  title: Apogee
  version: "1"
openapi: 3.1.0
paths:
  /api/v1/cluster:
    get:
      operationId: nodes
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  $ref: "#/components/schemas/GroupStatus"
                type:
                  - array
                  - "null"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Every copy of every broker group, with its role and its lag
  /api/v1/groups:
    get:
      operationId: listGroups
      parameters:
        - description: Part of the name, in any case
          explode: false
          in: query
          name: containing
          schema:
            description: Part of the name, in any case
            type: string
        - description: The next of the page before
          explode: false
          in: query
          name: after
          schema:
            description: The next of the page before
            type: string
        - explode: false
          in: query
          name: limit
          schema:
            default: 100
            format: int64
            maximum: 1000
            minimum: 1
            type: integer
        - description: Also the system's own, and the topics for retries and dead letters
          explode: false
          in: query
          name: all
          schema:
            description: Also the system's own, and the topics for retries and dead letters
            type: boolean
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Groups"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A page of consumer groups, online or not, by name
  /api/v1/groups/{group}:
    delete:
      operationId: deleteGroup
      parameters:
        - in: path
          name: group
          required: true
          schema:
            examples:
              - billing
            type: string
      responses:
        "204":
          description: No Content
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Delete a group that has no member, with its offsets, retries and dead letters
    get:
      operationId: getGroup
      parameters:
        - in: path
          name: group
          required: true
          schema:
            examples:
              - billing
            type: string
        - description: Only the queues of this topic
          explode: false
          in: query
          name: topic
          schema:
            description: Only the queues of this topic
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Group"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A group with its members and its lag in each queue
    patch:
      operationId: changeGroup
      parameters:
        - in: path
          name: group
          required: true
          schema:
            examples:
              - billing
            type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/GroupChange"
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Group"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Change a group that exists
    put:
      operationId: putGroup
      parameters:
        - in: path
          name: group
          required: true
          schema:
            examples:
              - billing
            type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/GroupChange"
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Group"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Create a group, or change it
  /api/v1/groups/{group}/dead-letters:
    get:
      operationId: listDeadLetters
      parameters:
        - in: path
          name: group
          required: true
          schema:
            examples:
              - billing
            type: string
        - explode: false
          in: query
          name: tags
          schema:
            examples:
              - paid || shipped
            type: string
        - explode: false
          in: query
          name: sql
          schema:
            examples:
              - amount > 100
            type: string
        - description: One of its keys, or its id. This reads through the messages; trace uses the index
          explode: false
          in: query
          name: key
          schema:
            description: One of its keys, or its id. This reads through the messages; trace uses the index
            type: string
        - description: Text in its body
          explode: false
          in: query
          name: containing
          schema:
            description: Text in its body
            type: string
        - description: Stored at or after a time in RFC 3339, or an age such as 15m
          explode: false
          in: query
          name: since
          schema:
            description: Stored at or after a time in RFC 3339, or an age such as 15m
            type: string
        - explode: false
          in: query
          name: until
          schema:
            type: string
        - description: From the page before, whose other parameters must be given again
          explode: false
          in: query
          name: cursor
          schema:
            description: From the page before, whose other parameters must be given again
            type: string
        - description: Roughly
          explode: false
          in: query
          name: limit
          schema:
            default: 50
            description: Roughly
            format: int64
            maximum: 1000
            minimum: 1
            type: integer
        - explode: false
          in: query
          name: start
          schema:
            default: oldest
            enum:
              - oldest
              - newest
              - end
            type: string
        - description: The topic that they came from
          explode: false
          in: query
          name: origin
          schema:
            description: The topic that they came from
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Messages"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A page of a group's dead letters
  /api/v1/groups/{group}/dead-letters/redrive:
    post:
      description: It goes on for as long as the request stays open, and skips letters that have been redriven, so it can be stopped and run again.
      operationId: redrive
      parameters:
        - in: path
          name: group
          required: true
          schema:
            examples:
              - billing
            type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Redrive"
        required: true
      responses:
        "200":
          content:
            application/x-ndjson:
              schema:
                $ref: "#/components/schemas/RedriveLine"
          description: A line of JSON for each letter, and one at the end
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Give dead letters to their group again, and to no other
  /api/v1/groups/{group}/explanation:
    get:
      operationId: explainGroup
      parameters:
        - in: path
          name: group
          required: true
          schema:
            examples:
              - billing
            type: string
        - description: Only the queues of this topic
          explode: false
          in: query
          name: topic
          schema:
            description: Only the queues of this topic
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Explanation"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Why a group is stuck
  /api/v1/groups/{group}/reset:
    post:
      operationId: resetGroup
      parameters:
        - in: path
          name: group
          required: true
          schema:
            examples:
              - billing
            type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Reset"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ResetOutcome"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Move a group in a topic, or see what that would do
  /api/v1/messages/{broker}/{logOffset}:
    get:
      operationId: getMessage
      parameters:
        - in: path
          name: broker
          required: true
          schema:
            examples:
              - broker-a
            type: string
        - in: path
          name: logOffset
          required: true
          schema:
            format: int64
            type: integer
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Message"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: One message, with up to 2 MiB of its body
  /api/v1/overview:
    get:
      operationId: overview
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Overview"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Every broker group's rates, lag and disk
  /api/v1/session:
    delete:
      operationId: logOut
      responses:
        "204":
          description: No Content
          headers:
            Set-Cookie:
              schema:
                type: string
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Have the browser forget that cookie
    post:
      operationId: logIn
      responses:
        "204":
          description: No Content
          headers:
            Set-Cookie:
              schema:
                type: string
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Exchange a password, given as for any call, for a cookie that lasts 12 hours
  /api/v1/timers:
    get:
      operationId: listTimers
      parameters:
        - explode: false
          in: query
          name: tags
          schema:
            examples:
              - paid || shipped
            type: string
        - explode: false
          in: query
          name: sql
          schema:
            examples:
              - amount > 100
            type: string
        - description: One of its keys, or its id. This reads through the messages; trace uses the index
          explode: false
          in: query
          name: key
          schema:
            description: One of its keys, or its id. This reads through the messages; trace uses the index
            type: string
        - description: Text in its body
          explode: false
          in: query
          name: containing
          schema:
            description: Text in its body
            type: string
        - description: Stored at or after a time in RFC 3339, or an age such as 15m
          explode: false
          in: query
          name: since
          schema:
            description: Stored at or after a time in RFC 3339, or an age such as 15m
            type: string
        - explode: false
          in: query
          name: until
          schema:
            type: string
        - description: From the page before, whose other parameters must be given again
          explode: false
          in: query
          name: cursor
          schema:
            description: From the page before, whose other parameters must be given again
            type: string
        - description: Roughly
          explode: false
          in: query
          name: limit
          schema:
            default: 50
            description: Roughly
            format: int64
            maximum: 1000
            minimum: 1
            type: integer
        - explode: false
          in: query
          name: topic
          schema:
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Messages"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A page of the delayed messages and retries that are pending, the soonest first
  /api/v1/timers/{broker}/{logOffset}:
    delete:
      operationId: cancelTimer
      parameters:
        - in: path
          name: broker
          required: true
          schema:
            examples:
              - broker-a
            type: string
        - in: path
          name: logOffset
          required: true
          schema:
            format: int64
            type: integer
      responses:
        "204":
          description: No Content
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Keep one from being delivered
  /api/v1/topics:
    get:
      operationId: listTopics
      parameters:
        - description: Part of the name, in any case
          explode: false
          in: query
          name: containing
          schema:
            description: Part of the name, in any case
            type: string
        - description: The next of the page before
          explode: false
          in: query
          name: after
          schema:
            description: The next of the page before
            type: string
        - explode: false
          in: query
          name: limit
          schema:
            default: 100
            format: int64
            maximum: 1000
            minimum: 1
            type: integer
        - description: Also the system's own, and the topics for retries and dead letters
          explode: false
          in: query
          name: all
          schema:
            description: Also the system's own, and the topics for retries and dead letters
            type: boolean
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Topics"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A page of topics, by name
  /api/v1/topics/{topic}:
    delete:
      operationId: deleteTopic
      parameters:
        - in: path
          name: topic
          required: true
          schema:
            examples:
              - orders
            type: string
      responses:
        "204":
          description: No Content
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Delete a topic with its messages, timers and transactions
    get:
      operationId: getTopic
      parameters:
        - in: path
          name: topic
          required: true
          schema:
            examples:
              - orders
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Topic"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A topic with its queues and the groups that read it
    patch:
      operationId: changeTopic
      parameters:
        - in: path
          name: topic
          required: true
          schema:
            examples:
              - orders
            type: string
        - description: "Only on these broker groups. Without it: those that have the topic, or for a new one all"
          explode: false
          in: query
          name: brokers
          schema:
            description: "Only on these broker groups. Without it: those that have the topic, or for a new one all"
            items:
              type: string
            type:
              - array
              - "null"
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/TopicChange"
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Topic"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Change a topic that exists
    put:
      operationId: putTopic
      parameters:
        - in: path
          name: topic
          required: true
          schema:
            examples:
              - orders
            type: string
        - description: "Only on these broker groups. Without it: those that have the topic, or for a new one all"
          explode: false
          in: query
          name: brokers
          schema:
            description: "Only on these broker groups. Without it: those that have the topic, or for a new one all"
            items:
              type: string
            type:
              - array
              - "null"
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/TopicChange"
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Topic"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Create a topic, or change it
  /api/v1/topics/{topic}/messages:
    get:
      operationId: listMessages
      parameters:
        - in: path
          name: topic
          required: true
          schema:
            examples:
              - orders
            type: string
        - explode: false
          in: query
          name: tags
          schema:
            examples:
              - paid || shipped
            type: string
        - explode: false
          in: query
          name: sql
          schema:
            examples:
              - amount > 100
            type: string
        - description: One of its keys, or its id. This reads through the messages; trace uses the index
          explode: false
          in: query
          name: key
          schema:
            description: One of its keys, or its id. This reads through the messages; trace uses the index
            type: string
        - description: Text in its body
          explode: false
          in: query
          name: containing
          schema:
            description: Text in its body
            type: string
        - description: Stored at or after a time in RFC 3339, or an age such as 15m
          explode: false
          in: query
          name: since
          schema:
            description: Stored at or after a time in RFC 3339, or an age such as 15m
            type: string
        - explode: false
          in: query
          name: until
          schema:
            type: string
        - description: From the page before, whose other parameters must be given again
          explode: false
          in: query
          name: cursor
          schema:
            description: From the page before, whose other parameters must be given again
            type: string
        - description: Roughly
          explode: false
          in: query
          name: limit
          schema:
            default: 50
            description: Roughly
            format: int64
            maximum: 1000
            minimum: 1
            type: integer
        - explode: false
          in: query
          name: start
          schema:
            default: oldest
            enum:
              - oldest
              - newest
              - end
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Messages"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A page of a topic's messages; or from its end, those that arrive
    post:
      operationId: send
      parameters:
        - in: path
          name: topic
          required: true
          schema:
            examples:
              - orders
            type: string
        - explode: false
          in: query
          name: tag
          schema:
            type: string
        - description: To look it up by
          explode: true
          in: query
          name: key
          schema:
            description: To look it up by
            items:
              type: string
            type:
              - array
              - "null"
        - description: Messages with the same one stay in order
          explode: false
          in: query
          name: orderKey
          schema:
            description: Messages with the same one stay in order
            type: string
        - description: name=value
          explode: true
          in: query
          name: property
          schema:
            description: name=value
            items:
              type: string
            type:
              - array
              - "null"
        - explode: false
          in: query
          name: delay
          schema:
            examples:
              - 30m
            type: string
        - description: In RFC 3339
          explode: false
          in: query
          name: deliverAt
          schema:
            description: In RFC 3339
            type: string
        - explode: false
          in: query
          name: delayLevel
          schema:
            format: int64
            minimum: 0
            type: integer
      requestBody:
        content:
          application/octet-stream:
            schema:
              contentMediaType: application/octet-stream
              format: binary
              type: string
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Receipt"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Send the request's body as a message
  /api/v1/trace:
    get:
      operationId: trace
      parameters:
        - description: It may be left out for an offset id, or on brokers with up to 200 topics
          explode: false
          in: query
          name: topic
          schema:
            description: It may be left out for an offset id, or on brokers with up to 200 topics
            type: string
        - description: A key, a message id or an offset id
          explode: false
          in: query
          name: key
          required: true
          schema:
            description: A key, a message id or an offset id
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Stories"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: The story of each message that has an id or a key
  /api/v1/transactions:
    get:
      operationId: listTransactions
      parameters:
        - explode: false
          in: query
          name: tags
          schema:
            examples:
              - paid || shipped
            type: string
        - explode: false
          in: query
          name: sql
          schema:
            examples:
              - amount > 100
            type: string
        - description: One of its keys, or its id. This reads through the messages; trace uses the index
          explode: false
          in: query
          name: key
          schema:
            description: One of its keys, or its id. This reads through the messages; trace uses the index
            type: string
        - description: Text in its body
          explode: false
          in: query
          name: containing
          schema:
            description: Text in its body
            type: string
        - description: Stored at or after a time in RFC 3339, or an age such as 15m
          explode: false
          in: query
          name: since
          schema:
            description: Stored at or after a time in RFC 3339, or an age such as 15m
            type: string
        - explode: false
          in: query
          name: until
          schema:
            type: string
        - description: From the page before, whose other parameters must be given again
          explode: false
          in: query
          name: cursor
          schema:
            description: From the page before, whose other parameters must be given again
            type: string
        - description: Roughly
          explode: false
          in: query
          name: limit
          schema:
            default: 50
            description: Roughly
            format: int64
            maximum: 1000
            minimum: 1
            type: integer
        - explode: false
          in: query
          name: topic
          schema:
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Messages"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A page of the undecided transactions, the oldest first
  /api/v1/transactions/{broker}/{logOffset}/commit:
    post:
      operationId: commit
      parameters:
        - in: path
          name: broker
          required: true
          schema:
            examples:
              - broker-a
            type: string
        - in: path
          name: logOffset
          required: true
          schema:
            format: int64
            type: integer
      responses:
        "204":
          description: No Content
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Deliver one's message
  /api/v1/transactions/{broker}/{logOffset}/rollback:
    post:
      operationId: rollBack
      parameters:
        - in: path
          name: broker
          required: true
          schema:
            examples:
              - broker-a
            type: string
        - in: path
          name: logOffset
          required: true
          schema:
            format: int64
            type: integer
      responses:
        "204":
          description: No Content
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Discard one's message
  /api/v1/users:
    get:
      operationId: listUsers
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Users"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Every user with its entries. No answer has a password
  /api/v1/users/{user}:
    delete:
      operationId: deleteUser
      parameters:
        - in: path
          name: user
          required: true
          schema:
            examples:
              - shop
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Reach"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Delete a user, and close its connections
    get:
      operationId: getUser
      parameters:
        - in: path
          name: user
          required: true
          schema:
            examples:
              - shop
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: One user
    patch:
      operationId: changeUser
      parameters:
        - in: path
          name: user
          required: true
          schema:
            examples:
              - shop
            type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Change"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Change a user that exists. If it loses a right, its connections are closed
    post:
      operationId: createUser
      parameters:
        - in: path
          name: user
          required: true
          schema:
            examples:
              - shop
            type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Change"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Create a user that does not exist
    put:
      operationId: putUser
      parameters:
        - in: path
          name: user
          required: true
          schema:
            examples:
              - shop
            type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Change"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Create a user, or change it
security:
  - password: []
  - {}
