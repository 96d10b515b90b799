i18n.gettext('graft', preset: 'glib')
