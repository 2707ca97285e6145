/*
 * The layout of the image's binary, for GNU ld and symbol names in Rust's v0 form.
 *
 * Code that a running agent seldom or never reaches is kept in one place. The kernel maps 64 KiB around each page
 * that is used, so code scattered among the rest would be resident too.
 * A pattern that is wrong or missing costs memory, and changes nothing else.
 */
SECTIONS {
  /* The compiler keeps one of several equal functions, so these can be in use whatever type their name mentions. */
  .text.shared : {
    *(.text.*drop_in_place* .text.*7raw_vec* .text.*5alloc3vecI* .text.*5alloc5boxedI* .text.*btree4nodeI*)
    *(.text.*copy_from_slice* .text.*split_at_mut* .text.*4core4cellI*)
    *(.text.*3Arg12value_parser* .text.*7map_err* .text.*10dying_next* .text.*5btree3map*4Iter*4next*)
    *(.text.*8try_fold7flatten* .text.*17and_then_or_clear* .text.*__rust_begin_short_backtrace*)
    /* Every agent runs these, although they belong to what follows. */
    *(.text.*4desk10conditions* .text.*12on_this_node* .text.*GenericShunt*CertificateRevocationListDer*)
    *(.text.*ContentDeserializer*18deserialize_string*)
  }
  .text.seldom : {
    /* Credential plugins of a kubeconfig. A crate's name at the very end only says who compiled a shared function. */
    *(.text.*regex_automata?* .text.*regex_syntax?* .text.*aho_corasick?* .text.*jsonpath_rust?* .text.*_4pest?*)
    *(.text.*saphyr*ExecConfig* .text.*saphyr*ExecAuthCluster* .text.*saphyr*AuthProvider*)
    *(.text.*RegexBuilder* .text.*ExecCredential* .text.*ExecInteractiveMode* .text.*kubeconfig_from_yaml*)
    /* Backtraces and the wording of errors. */
    *(.text.*addr2line?* .text.*5gimli?* .text.*rustc_demangle?* .text.*miniz_oxide?* .text.*backtrace_rs*)
    *(.text.*annotate_snippets?* .text.*5error*5Debug3fmt* .text.*netlink_packet*5Debug3fmt*)
    *(.text.*RawBoundsError* .text.*clap_builder5error* .text.*saphyr*7snippet*)
    *(.text.*StatusCause* .text.*StatusDetails*)
    /* The other commands, and reading a snapshot or the journal. */
    *(.text.*11workstation* .text.*clap_complete?* .text.*clap_mangen?* .text.*help_template*)
    *(.text.*5model*SliceRead* .text.*SliceRead*5model* .text.*8snapshot*serde_core*)
    *(.text.*12print_report* .text.*6report5style* .text.*5model5fleet*)
    /* What only a workstation or its requests need, and taints. */
    *(.text.*3cli7cluster* .text.*3cli9preflight* .text.*7repairs8requests* .text.*6report7request*)
    *(.text.*9preflight5names* .text.*9preflight5table* .text.*9preflight7demands* .text.*9preflight7verdict*)
    *(.text.*9preflight6render* .text.*9preflight4skew* .text.*10taint_slot* .text.*7cluster6taints* .text.*6config7silence*)
    /* Finding out what is wrong with a kubelet, a volume or a pod that does not start. */
    *(.text.*try_contact* .text.*7cluster7contact* .text.*claim_errors* .text.*error_words* .text.*4host7journal*)
    *(.text.*5parse7journal* .text.*5parse11provisioner* .text.*9read_logs*)
    /* Finding out where traffic stops, and what only other pod networks have. */
    *(.text.*11look_closer* .text.*14try_everywhere* .text.*13may_be_policy* .text.*12try_endpoint*)
    *(.text.*12without_echo* .text.*9too_large* .text.*10size_limit* .text.*19expires_at_next_hop*)
    *(.text.*10peer_nodes* .text.*13EndpointSlice* .text.*8firewall6advice* .text.*6report9partition*)
    *(.text.*13routing_rules* .text.*10cni_tokens* .text.*20netlink_packet_route4rule*)
    /* Finding out whose a fault of the kernel is. */
    *(.text.*4host8culprits* .text.*4host13block_devices* .text.*4host10last_crash* .text.*6kernel7devices*)
    /* A kubelet or a runtime that hangs or keeps dying, and a limit that is nearly reached. */
    *(.text.*11ask_journal* .text.*5parse7crashes* .text.*7daemons7look_at* .text.*4host4hang* .text.*8stopping*)
    *(.text.*18runtime_comes_back* .text.*5facts4host8shortage* .text.*10host_limit* .text.*4host7holders*)
    /* Custom checks and node-problem-detector's monitors, which a node has only if its operator adds them. */
    *(.text.*5facts5rules* .text.*5parse7monitor* .text.*5parse3re2* .text.*7go_time* .text.*12journal_json*)
    *(.text.*4host6follow* .text.*4host6health* .text.*6custom8follower* .text.*6custom6runner* .text.*6checks6custom*)
    *(.text.*6change8launcher* .text.*6change9enclosure* .text.*6report5trial* .text.*9saved_log* .text.*3cli8validate*)
    *(.text.*8monitors4desk* .text.*8monitors6export* .text.*8monitors7helpers* .text.*8monitors7plugins*)
    /* Repairs. */
    *(.text.*6change8rollback* .text.*11free_leases* .text.*7cluster9rehearsal* .text.*12disk_cleanup*)
    *(.text.*13nodetend_core8executor* .text.*8nodetend6change7* .text.*6change5sweep*)
    *(.text.*7repairs6driver* .text.*PlanMachine* .text.*9workloads* .text.*8evacuate* .text.*7repairs8watchdog*)
    *(.text.*7machine4Host* .text.*7cluster6leases* .text.*7repairs3api*)
    /* Measuring what fills a disk. */
    *(.text.*rayon_core?* .text.*4disk4walk* .text.*4disk7inspect* .text.*4disk5links* .text.*add_provenance*)
    *(.text.*4disk6claims* .text.*4disk9removable* .text.*4disk10open_files* .text.*4disk10candidates*)
    *(.text.*4host4disk5usage* .text.*4host4disk5owner* .text.*4disk6series* .text.*growing_files*)
    *(.text.*4disk11descriptors* .text.*4disk8file_use* .text.*4disk11file_advice* .text.*crossbeam*)
    /* Parts of libraries that few nodes need. */
    *(.text.*PropertiesCache* .text.*5tls12* .text.*VariantDecoder* .text.*4host4crio* .text.*crio_claims*)
    *(.text.*6webpki3crl* .text.*parse_crls* .text.*6set_of* .text.*8zoneinfo*)
    *libring*:*chacha*(.text) *libring*:*poly1305*(.text) *libring*:*aes_nohw*(.text)
    *(.text.*4tzif* .text.*5posix* .text.*20netlink_packet_route2tc*)
    /* Ways to read and write data that the agent's own formats do not take. */
    *(.text.*19ContentDeserializer* .text.*7content*11kube_client* .text.*12ValueVisitor*11kube_client*)
    *(.text.*10serde_core*14NamedExtension* .text.*13next_key_seed*11kube_client* .text.*10Kubeconfig5merge*)
    *(.text.*7objects*5Value* .text.*5Value*7cluster* .text.*7cluster*11visit_bytes* .text.*12Deserializer*11k8s_openapi*)
    *(.text.*5model*12Deserializer* .text.*4read*7finding* .text.*10serde_core*4hash*)
    *(.text.*10serde_core*5chart* .text.*10serde_core*9preflight* .text.*4toml*5impls* .text.*7strtime5parse*)
    *(.text.*18fetch_block_scalar* .text.*8Location*12deserializer* .text.*4Span*12deserializer*)
    *(.text.*collect_last_wins_entries* .text.*pending_entries_from* .text.*decode_ml_basic_string*)
    *(.text.*13DurationUnits15to_span_general* .text.*11encoding_rs*7Decoder* .text.*4dict*4Dict*)
    /* Parts of protocols that it does not speak: proxies, most records of DNS, the server's side, signing. */
    *(.text.*5proxy*12send_request* .text.*3dns15resource_record* .text.*5rdata4svcb* .text.*5tonic*13HttpConnector*)
    *(.text.*9handshake6server* .text.*2h26server* .text.*10connection5names* .text.*3fdo5error* .text.*6client3ech*)
    *(.text.*5route8lwtunnel* .text.*11tunnel_opts* .text.*encode_headers_with_original_case* .text.*15encode_trailers*)
    *(.text.*19rustls_native_certs?* .text.*4ring*7signing* .text.*7address9transport* .text.*12try_to_owned*)
    /* More wording of errors and of help. */
    *(.text.*9ErrorKind*4core* .text.*11kube_client*5Debug* .text.*11kube_client*7Display* .text.*4zbus*5Debug*)
    *(.text.*6rustls*5Debug* .text.*6webpki*5Debug* .text.*9kube_core8response* .text.*4core9panicking* .text.*3std9panicking*)
    *(.text.*15write_arg_usage* .text.*15match_arg_error* .text.*damerau_levenshtein* .text.*7anstyle?* .text.*8anstream?*)
    /* More of the other commands, of requests and of repairs. */
    *(.text.*6report7history* .text.*6report4text* .text.*3cli6output* .text.*13snapshot_file* .text.*5stdio*Stdin*)
    *(.text.*5agent7examine* .text.*6stored4find* .text.*12coordination* .text.*7cluster5drain* .text.*6policy6window*)
    *(.text.*9SpaceGoal* .text.*11raise_limit* .text.*6change6remove* .text.*5model9removable* .text.*5model5rules*)
    *(.text.*monitor_conditions5patch* .text.*monitor_conditions5write*)
    /* The C library's formatting, character sets and name lookups. */
    *libc.a:*printf*(.text) *libc.a:strto[df]*(.text) *libc.a:strtold*(.text) *libc.a:gconv*(.text)
    *libc.a:res_*(.text) *libc.a:dns-*(.text) *libc.a:ns[sc_]*(.text) *libc.a:getaddrinfo.o(.text)
    *libc.a:*scanf*(.text) *libc.a:plural*(.text) *libc.a:gethstby*(.text) *libc.a:ifaddrs.o(.text) *libgcc.a:*tf3.o(.text)
    *libc.a:resolv_*(.text) *libc.a:check_*(.text) *libc.a:dl-load.o(.text) *libc.a:dl-open.o(.text) *libc.a:dl-profile.o(.text)
    *libc.a:files-*(.text) *libc.a:*gettext*(.text) *libc.a:load*(.text) *libc.a:w[fgcm]*(.text*)
    /* Its loader of shared libraries, the unwinder, and string functions that are not used or are for older processors. */
    *libc.a:dl-close.o(.text) *libc.a:dl-deps.o(.text)
    *libc.a:dl-lookup*(.text) *libc.a:dl-reloc.o(.text) *libgcc_eh.a:*(.text)
    *libc.a:str*case*(.text*) *libc.a:*-sse4_2.o(.text*) *libc.a:*-ssse3.o(.text*) *libc.a:*-rtm.o(.text*)
  }
  /*
   * A panic aborts, so nothing unwinds through Rust code. The C library keeps its tables: without them, asking for
   * a backtrace would abort. With them it is empty, and in a stripped binary it would have no names anyway.
   */
  /DISCARD/ : { *.rcgu.o(.eh_frame .gcc_except_table*) }
} INSERT BEFORE .text;
