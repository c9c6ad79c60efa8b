package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// chatKeys returns the top-level keys that every chat_template data set inherits.
func (d *decoder) chatKeys() table {
	return append(templateKeys(&d.chat),
		honour("chat_template_kwargs", &d.chat.Kwargs, jsonObject, "", "Extra variables to pass to the chat template."),
		honourList("eot_tokens", &d.chat.EOTTokens, tokenText,
			"More tokens that end a turn, besides those that shoal finds in the chat template."))
}

func templateKeys(o *chat.Options) table {
	return table{
		honour("chat_template", &o.ChatTemplate, orEmpty(text), "",
			"The chat template: tokenizer_default, a built-in one such as chatml, or jinja to use chat_template_jinja."),
		honour("chat_template_jinja", &o.Jinja, verbatim, "", "A chat template in Jinja, or the path of a file with one."),
	}
}

// conversationKeys returns the keys of an entry of type chat_template.
func conversationKeys(o *chat.Options) table {
	ends := oneOf("turn", "all", "last", "none")
	return append(templateKeys(o),
		honour("field_messages", &o.FieldMessages, text, "",
			"The column with the messages. The default is messages, conversations, or prompt with completion."),
		honour("field_tools", &o.FieldTools, text, "", "The column with the tool definitions. The default is tools or functions."),
		Key{Name: "message_property_mappings", Type: "map",
			Doc: "What your data calls each field of a message, as in `role: from`.",
			read: func(d *decoder, key string, n *node) error {
				return d.decodeEach(key, n, func(_ string, e entry) error { return mapProperty(o, e.name, e.value) })
			}},
		propertyKey(o, "role"), propertyKey(o, "content"),
		Key{Name: "field_thinking", Type: textType, Doc: "The same as reasoning_content in message_property_mappings.",
			read: func(_ *decoder, _ string, n *node) error { return mapProperty(o, "reasoning_content", n) }},
		honour("split_thinking", &o.SplitThinking, boolean, "false",
			"Also take reasoning from `<reasoning>` and other such tags, and write it as the template does."),
		honour("message_field_training", &o.FieldTraining, text, "",
			"The field of a message that says whether to train on it. The default is weight, loss_weight and the like."),
		Key{Name: "roles", Type: "map", Doc: "What your data calls each role, as in `user: [human]`.",
			read: func(d *decoder, key string, n *node) error {
				o.Roles = map[string][]string{}
				return d.decodeEach(key, n, func(key string, e entry) error {
					o.Roles[e.name] = decodeList(d, key, text, e.value)
					return nil
				})
			}},
		honourList("roles_to_train", &o.RolesToTrain, text, "The roles to train on. The default is assistant."),
		honour("train_on_eos", &o.TrainOnEOS, ends, "",
			"Which EOS tokens to train on: turn (those that end a trained turn, the default), all, last or none."),
		honour("train_on_eot", &o.TrainOnEOT, ends, "",
			"The same choice for the other tokens that end a turn. The default is train_on_eos."),
		honour("drop_system_message", &o.DropSystemMessage, boolean, "false",
			"Drop the system message that starts a conversation."),
		honourList("leave_out", &o.LeaveOut, oneOf(chat.Kinds()...),
			"The kinds of content to remove from every conversation: "+either(chat.Kinds())+"."))
}

// propertyKey returns the older key that says what one entry of message_property_mappings does.
func propertyKey(o *chat.Options, property string) Key {
	return Key{
		Name: "message_field_" + property, Type: textType,
		Doc:  "The same as " + property + " in message_property_mappings.",
		read: func(_ *decoder, _ string, n *node) error { return mapProperty(o, property, n) },
	}
}

func mapProperty(o *chat.Options, property string, n *node) error {
	name, err := text.parse(n)
	if err != nil {
		return err
	}
	if other, mapped := o.PropertyMappings[property]; mapped && other != name {
		return fmt.Errorf("%s is already taken from %s; keep one of the two", property, printable(other))
	}
	if o.PropertyMappings == nil {
		o.PropertyMappings = map[string]string{}
	}
	o.PropertyMappings[property] = name
	return nil
}

// decodeEach reads the entries of n, a map whose keys the user chooses.
func (d *decoder) decodeEach(key string, n *node, read func(key string, e entry) error) error {
	if n.shape != mapping {
		return errExpected("a map", n)
	}
	for _, e := range n.entries {
		if inner := nested(key, printable(e.name)); e.value.shape != null {
			d.places[inner] = e.at
			d.fail(inner, read(inner, e))
		}
	}
	return nil
}

// validateChat hands the top level's keys down to the conversations.
func (d *decoder) validateChat() {
	used := d.IsModelOnly()
	d.eachDataset(func(key string, ds *Dataset) {
		if d.MayConverse(*ds) {
			used = true
			return
		}
		ds.Chat = chat.Options{}
		d.idleWithin(key, conversationKeys(&ds.Chat).names()...)
	})
	d.handDownChat()
	if d.mistralCommon {
		d.notice("tokenizer_use_mistral_common", "shoal uses the model's tokenizer.json and chat template in place of "+
			"mistral-common; unlike that, the template may give a default system message to a conversation that has none")
	}
	if !used {
		d.idleIfSet("chat_template_kwargs", "eot_tokens")
	}
}

// handDownChat gives the conversations the top level's keys, in copies of the lists of data sets.
func (c *Config) handDownChat() {
	c.Datasets, c.TestDatasets = slices.Clone(c.Datasets), slices.Clone(c.TestDatasets)
	for _, list := range [][]Dataset{c.Datasets, c.TestDatasets} {
		for i := range list {
			if !c.MayConverse(list[i]) {
				continue
			}
			o := &list[i].Chat
			if inherits(*o, c.chat) {
				o.ChatTemplate, o.Jinja = c.chat.ChatTemplate, c.chat.Jinja
			}
			o.Kwargs, o.EOTTokens = c.chat.Kwargs, c.chat.EOTTokens
		}
	}
}

// MayConverse reports whether some rows of a data set may go through a chat template.
func (c *Config) MayConverse(ds Dataset) bool {
	return ds.Type == ChatTemplate || ds.Type == Pretokenized && (c.judgesAnswers() || c.Objective.Samples())
}

// TemplateVariables returns the options that hold for any model's template.
func (c *Config) TemplateVariables() chat.Options {
	return chat.Options{Kwargs: c.chat.Kwargs, Date: c.chat.Date}
}

// inherits reports whether an entry uses the top level's template. axolotl gives the tokenizer that template, so it is
// also the tokenizer's default.
func inherits(entry, top chat.Options) bool {
	switch name := entry.ChatTemplate; {
	case entry.Jinja != "":
		return false
	case name == "jinja":
		return top.Jinja != ""
	default:
		return name == "" || strings.HasPrefix(name, tokenizerDefault) && replacesTemplate(top)
	}
}

const tokenizerDefault = "tokenizer_default"

// replacesTemplate reports whether some options name a template other than the model's own.
func replacesTemplate(o chat.Options) bool {
	return o.Jinja != "" || o.ChatTemplate != "" && o.ChatTemplate != tokenizerDefault
}

// ChatTemplate returns the options that choose the template to save the model with: those of the first conversations
// that it trains on, or else the top level's. It reports false if the run leaves the model's template as it is.
func (c *Config) ChatTemplate() (chat.Options, bool) {
	for _, ds := range c.Datasets {
		if ds.Type == ChatTemplate || replacesTemplate(ds.Chat) {
			return ds.Chat, true
		}
	}
	if c.IsModelOnly() {
		return c.chat, replacesTemplate(c.chat)
	}
	top := chat.Options{ChatTemplate: c.chat.ChatTemplate, Jinja: c.chat.Jinja, Date: c.chat.Date}
	return top, replacesTemplate(top)
}
